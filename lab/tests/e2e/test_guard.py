"""A root shell against a resident hypervisor. Each refusal has a control, in which it succeeds."""

import re
import time
from contextlib import closing
from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import IOMMUS, MIB
from lostwax_lab.migration.resident import Resident
from lostwax_lab.migration.transfer import Move
from lostwax_lab.network import TENANT
from lostwax_lab.standalone import import_image

from . import disks, guest, intruder
from .intruder import BY_CPU, BY_DMA, SCRATCH, successes
from .machines import Machines
from .test_bochs import AMD, INTEL, findings
from .test_resident import report
from .traveller import HARDWARE, boot_id, read_variable, write_variable

pytestmark = pytest.mark.full

EXPOSED = replace(HARDWARE, cpus=1, writable_flash=True, dma_engine=True)
WITH_IOMMU = {
    "amd": replace(EXPOSED, iommu="amd", controller="nvme"),
    "intel": replace(EXPOSED, iommu="intel"),
}
DMA_ENGINE = "1234:11e8"
RULES = {"addresses": [str(TENANT.subnet)], "networks": [str(TENANT.rack_address)]}


@pytest.fixture(scope="module")
def relaxed(light, tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "relaxed.raw"
    disks.with_kernel_options(light.path, path, "iomem=relaxed")
    yield Image.read(path)
    path.unlink()


@pytest.fixture
def machines(lab, relaxed):
    machines = Machines(lab, relaxed, keep=False)
    yield machines
    machines.close()


def settled(machines, hardware, **fields):
    instance = machines.source(hardware, **fields)
    instance.settle()
    instance.wait_for_ssh()
    return instance


def release(instance):
    instance.node.lab.images.request("POST", f"/v1/deployments/{instance.id}/release")
    instance.wait_until_left()


def starts_cpu_outside(instance):
    return intruder.starts_cpu_outside(instance, lambda: [report(instance) for _ in range(3)])


def has_stopped_in_hypervisor(node):
    line = {"command-line": "info registers"}
    halted = re.search(r"RIP=(\w+) .* HLT=1", node.ask_emulator("human-monitor-command", line))
    return halted and 0 <= int(halted[1], 16) - intruder.HYPERVISOR < 4 * MIB


def assert_dma_is_contained(instance):
    assert successes(instance, BY_DMA) == ()
    assert intruder.writes_by_dma(instance, SCRATCH + 4)


def test_what_the_cpus_are_refused_succeeds_once_the_hypervisor_has_left(machines):
    instance = settled(machines, replace(EXPOSED, cpus=2))
    assert successes(instance, BY_CPU) == ()
    write_variable(instance, "guarded")
    assert read_variable(instance) == "guarded"
    assert b"guarded" in instance.node.spec.firmware_vars.read_bytes()

    # The controls of the guards that need an IOMMU or a fence.
    assert successes(instance, BY_DMA) == BY_DMA
    assert starts_cpu_outside(instance)

    release(instance)
    assert successes(instance, BY_CPU) == BY_CPU
    assert intruder.suspends(instance)


def test_variables_that_smm_writes_still_work(machines, relaxed):
    node = machines.destination(replace(EXPOSED, secure_boot=True))
    node.bmc.set_secure_boot(False)
    instance = Resident.create(node, import_image(node.lab, relaxed))
    instance.settle()
    write_variable(instance, "guarded")
    assert b"guarded" in node.spec.firmware_vars.read_bytes()


@pytest.mark.parametrize("iommu", IOMMUS)
def test_an_iommu_refuses_dma_until_the_hypervisor_has_left(machines, iommu):
    instance = settled(machines, WITH_IOMMU[iommu])
    assert_dma_is_contained(instance)
    release(instance)
    assert successes(instance, BY_DMA) == BY_DMA


@pytest.mark.parametrize("iommu", IOMMUS)
def test_an_instance_moves_between_iommus_and_cannot_sleep(machines, iommu):
    instance = settled(machines, WITH_IOMMU[iommu])
    boot, digest = boot_id(instance), guest.write_random(instance, "/root/file", MIB)
    Move.migrate(
        instance, machines.destination(WITH_IOMMU[iommu]), ignore_devices=[DMA_ENGINE]
    ).finish()
    assert (boot_id(instance), guest.checksum(instance, "/root/file")) == (boot, digest)
    assert_dma_is_contained(instance)
    assert successes(instance, BY_CPU) == ()
    assert not intruder.suspends(instance)


def test_a_fenced_instance_keeps_its_cpus_and_reports_its_guards(machines):
    instance = settled(machines, replace(WITH_IOMMU["intel"], cpus=2), fence=RULES)
    assert instance.status()["fence"]["guards"] == {"flash": True, "iommu": True}
    assert not starts_cpu_outside(instance)
    guest.assert_every_cpu(instance, virtualized=True)
    assert_dma_is_contained(instance)
    assert successes(instance, BY_CPU) == ()


def test_a_fenced_instance_boots_only_by_the_services_word(machines):
    """In test_resident.py, one without a fence boots with the service down."""
    instance = settled(machines, EXPOSED, fence=RULES)
    node = instance.node
    instance.run("sync")
    with node.lab.service_stopped("images"):
        console = node.console.from_now()
        node.bmc.reset("ForceRestart")
        console.wait_for("error: cannot reach the image service", BOOT_TIMEOUT)
        # One without a fence gives up a second after that, and this one has nothing more to say.
        time.sleep(5)
    console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
    assert not console.lines_with("boots without the image service")
    assert node.virtualized() == [True]

    node.lab.images.request("POST", f"/v1/deployments/{instance.id}/revoke")
    console = node.console.from_now()
    node.bmc.reset("ForceRestart")
    console.wait_for("never boots without its fence", BOOT_TIMEOUT)
    wait.until(lambda: has_stopped_in_hypervisor(node), "the CPU to halt", BOOT_TIMEOUT)


@pytest.mark.parametrize("hardware", [INTEL, AMD], ids=["intel", "amd"])
def test_parked_cpus_start_under_the_hypervisor_on_bochs(lab, probe, hardware):
    with closing(Machines(lab, probe, keep=False)) as machines:
        instance = machines.source(hardware, fence=RULES, background_copy=False)
        found = findings(instance)
        assert instance.node.virtualized() == [True, True]
    assert found["xapic second cpu's signature"].to_bytes(4, "little") == guest.SIGNATURE[:4]
    assert [found[f"xapic {what}"] for what in ("nmis", "starts")] == [2, 4]
