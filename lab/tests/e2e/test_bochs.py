"""VT-x, and a second opinion on AMD-V."""

import re
from dataclasses import replace

import pytest

from lostwax_lab import checkup, wait
from lostwax_lab.bench.boot import start_local
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine import bios
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest, moves, osc
from .command import lostwax_lab
from .tenant import DISK_BYTES, Tenant
from .test_migration import migrate_live
from .traveller import HARDWARE, boot_id, travelling

INTEL = Hardware.on_bochs("intel", memory_mib=512, disk_bytes=DISK_BYTES)
AMD = Hardware.on_bochs("amd", memory_mib=512, disk_bytes=DISK_BYTES)
# It has branch tracking, which Linux turns on.
LATE_INTEL = replace(INTEL, cpu_model="tigerlake", x2apic=True)

_HARMLESS = re.compile("asked to set dirty|soft power off")
GENERAL_PROTECTION, INVALID_OPCODE = 13, 6


def full(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.full)


@pytest.fixture(autouse=True)
def _no_panics(lab, rack):
    """Bochs goes on after those of its first CPU, since one of them is its own bug."""
    yield
    for node in lab.nodes().values():
        if node.spec.hardware.is_bochs:
            lines = node.spec.emulator_log.read_text().splitlines()
            assert [it for it in lines if "PANIC" in it and not _HARMLESS.search(it)] == []


def findings(instance):
    instance.console.wait_for("probe: done", BOOT_TIMEOUT)
    lines = re.findall(r"probe: (.*) = (\w{8})", instance.console.text())
    return {name: int(value, 16) for name, value in lines}


@pytest.mark.parametrize(
    ("hardware", "modes"),
    [
        pytest.param(INTEL, ["xapic", "x2apic"], id="intel"),
        full(LATE_INTEL, ["x2apic"], name="late-intel"),
        full(AMD, ["xapic"], name="amd"),
    ],
)
def test_what_always_exits_is_as_on_the_bare_machine(rack, probe, hardware, modes):
    node = rack(f"probe-{hardware.cpu_model}", hardware)
    bare = findings(start_local(node, probe.path))
    node.bmc.reset("ForceOff")
    node.blank()
    found = findings(Instance.deploy(node, probe, background_copy=False))

    assert node.virtualized() == [True, True]
    for mode in modes:
        signature = f"{mode} second cpu's signature"
        assert found.pop(signature).to_bytes(4, "little") == guest.SIGNATURE[:4]
        assert bare.pop(signature).to_bytes(4, "little") != guest.SIGNATURE[:4]
        assert [found[f"{mode} {what}"] for what in ("nmis", "starts", "task")] == [2, 4, 0x7A5C]
    assert (found["xsetbv without x87"], found["vmcall"]) == (GENERAL_PROTECTION, INVALID_OPCODE)
    assert found == bare


@pytest.mark.parametrize(
    "hardware",
    [full(INTEL, name="intel"), full(LATE_INTEL, name="late-intel"), full(AMD, name="amd")],
)
def test_a_deployment_outlives_a_power_cut_and_every_cpu_leaves(rack, with_scratch, hardware):
    tenant = Tenant(rack(f"cut-{hardware.cpu_model}", hardware), with_scratch)
    instance, node = tenant.instance, tenant.node
    guest.assert_every_cpu(instance, virtualized=True)
    tenant.write()
    tenant.start("--time_based", f"--runtime={BOOT_TIMEOUT}", "--do_verify=0")
    wait.until(tenant.is_waiting, "writes", BOOT_TIMEOUT)
    node.bmc.reset("ForceOff")
    assert disks.table_signatures(node.spec.disk) == set()

    tenant.boot()
    guest.assert_mid_copy(instance)
    tenant.verify()
    for online in (False, True):
        guest.set_online(instance, 1, online)
    guest.assert_every_cpu(instance, virtualized=True)
    assert_nmis_arrive(instance)
    tenant.complete()
    assert_nmis_arrive(instance)


def assert_nmis_arrive(instance):
    before = guest.nmis(instance)
    instance.node.bmc.reset("Nmi")
    wait.until(lambda: guest.nmis(instance) > before, "the guest's NMI", BOOT_TIMEOUT)
    assert guest.nmis(instance) == before + 1


@pytest.mark.full
def test_an_offline_cpu_leaves_too(rack, light):
    instance = Instance.deploy(rack("offline", INTEL), light, background_copy=False)
    instance.wait_for_ssh()
    guest.set_online(instance, 1, False)
    instance.set_background_copy(True)
    instance.wait_until_left()
    guest.set_online(instance, 1, True)
    guest.assert_every_cpu(instance, virtualized=False)


@pytest.mark.full
def test_an_instance_is_restored_and_then_moves_live(rack, light):
    source, destination = moves.pair(rack, "intel", replace(INTEL, disk_bytes=HARDWARE.disk_bytes))
    tenant = moves.deploy(source, light)
    instance = tenant.instance
    tenant.write()
    instance.run("echo before > /tmp/when")
    booted = boot_id(instance)
    osc.run(source, "lostwax", "checkpoint", "create", "--wait", then=["of-intel"])
    moves.settle(instance)
    instance.run(f"echo after > /tmp/when; dd if=/dev/zero of={tenant.device} count=64 conv=fsync")

    osc.run(source, "lostwax", "restore", "--wait", then=["of-intel"])
    instance.follow(source)
    instance.wait_for_ssh()
    assert (boot_id(instance), instance.run("cat /tmp/when")) == (booted, "before")
    tenant.verify()
    moves.settle(instance)

    with travelling(tenant, pages_per_second=128) as busy:
        # A Bochs CPU seals about a MiB a second.
        migrate_live(busy, destination, "--downtime", "10000")
    assert guest.nmis(instance) == 0
    assert_nmis_arrive(instance)


@pytest.mark.parametrize(
    ("model", "setup", "cause"),
    [
        full(INTEL.cpu_model, bios.DISABLED, "VT-x is turned off", name="off"),
        full("corei5_lynnfield_750", bios.ENABLED, "no unrestricted guest", name="old"),
    ],
)
def test_what_the_cpu_lacks_is_named(rack, model, setup, cause):
    node = rack(f"lacking-{model}", replace(INTEL, cpu_model=model, disk_bytes=64 * MIB))
    bios.save(node.spec, bios.DEFAULTS | {bios.SVM.name: setup})
    report = checkup.run(node)
    assert not report.supported
    assert any(cause in (part.reason or "") for part in report.parts)
    assert disks.is_all_garbage(node.spec.disk)


@pytest.mark.full
@pytest.mark.usefixtures("lab")
def test_try_deploys_to_an_intel_node(light):
    shown = lostwax_lab(
        "try", light.path, "--cpu-vendor", "intel", "--cpus", "1", "--expect", "login:"
    )
    assert "the hypervisor has left" in shown.stdout
