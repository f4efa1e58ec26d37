"""The worst nights: a panic, a disk that must be finished by hand, and stale media.

It also shows that the check of a power cut can fail.
"""

import re
import shutil
from pathlib import Path

import pytest

from lostwax_ironic import iso
from lostwax_lab import paths, wait
from lostwax_lab.faults.crash import crash_hypervisor
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.console import HYPERVISOR_ERROR, LOGIN_PROMPT
from lostwax_lab.machine.hardware import CONTROLLERS, Hardware

from . import disks, guest, media
from .tenant import DISK_BYTES, Tenant, WrongDataError

pytestmark = pytest.mark.full

FAULTY = Hardware(disk_bytes=DISK_BYTES, faulty_disk=True)
CHECKOUT = Path(__file__).parents[3]
COMMIT = "hypervisor/stream/src/commit.rs"
DATA_FIRST = "Some((Step::FlushData, map.take_dirty()))"
MAP_FIRST = "Some((Step::Write(MapCopy::First, 0), map.take_dirty()))"


@pytest.fixture(scope="module")
def broken_hypervisor():
    """A build that writes its map without first flushing the data that the map vouches for."""
    work = paths.build_dir() / "cache" / "broken-flush"
    source = work / "source"
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns("build", "target", ".git"))
    text = (source / COMMIT).read_text()
    assert text.count(DATA_FIRST) == 1, f"{COMMIT} has changed: break its ordering another way"
    (source / COMMIT).write_text(text.replace(DATA_FIRST, MAP_FIRST))
    target = "x86_64-unknown-uefi"
    disks.tool(
        source / "scripts" / "cargo",
        *("build", "--offline", "--package", "lostwax-thin", "--target", target),
        *("--profile", "hypervisor", "--target-dir", work),
    )
    return work / target / "hypervisor" / "lostwax.efi"


def test_a_power_cut_catches_a_broken_flush_ordering(broken_hypervisor, rack, with_scratch):
    tenant = Tenant(rack("broken-flush", FAULTY), with_scratch)
    tenant.node.bmc.reset("ForceOff")
    media.swap(tenant.node, iso.build(broken_hypervisor, media.config(tenant.node)))
    tenant.boot()
    tenant.cut_power_at_a_flush()
    tenant.boot()
    with pytest.raises(WrongDataError):
        tenant.verify()


@pytest.mark.parametrize("controller", CONTROLLERS)
def test_with_the_write_cache_off_every_write_is_durable(rack, with_scratch, controller):
    hardware = Hardware(controller=controller, disk_bytes=DISK_BYTES, write_cache=False)
    tenant = Tenant(rack(f"no-cache-{controller}", hardware), with_scratch)
    # Linux never asks an NVMe controller whether its cache is on.
    if controller != "nvme":
        assert tenant.instance.run("cat /sys/block/sda/queue/write_cache") == "write through"
    tenant.start()
    tenant.finish()
    tenant.node.bmc.reset("ForceOff")
    tenant.boot()
    tenant.verify()


def test_a_panic_says_why_and_the_next_boot_resumes(rack, with_scratch):
    tenant = Tenant(rack("panic", FAULTY), with_scratch)
    instance, node = tenant.instance, tenant.node
    reserved = guest.reserved_memory(instance)
    tenant.write()
    tenant.start("--time_based", f"--runtime={BOOT_TIMEOUT}", "--fdatasync=16")
    wait.until(tenant.is_waiting, "fio to write", BOOT_TIMEOUT)
    crash_hypervisor(node, paths.hypervisor(), reserved)

    instance.console.wait_for(f"{HYPERVISOR_ERROR} internal error", BOOT_TIMEOUT)
    error = wait.until(lambda: instance.status()["error"], "the service to hear", timeout=120)
    assert "internal error" in error

    def halted():
        dump = node.ask_emulator("human-monitor-command", {"command-line": "info registers -a"})
        return set(re.findall(r"HLT=(\d)", dump)) == {"1"}

    wait.until(halted, "every CPU to halt", timeout=120)
    node.bmc.reset("ForceOff")
    tenant.boot()
    assert instance.status()["error"] is None
    tenant.verify()
    tenant.complete()


@pytest.mark.parametrize("source", ["wire", "store"])
def test_finish_completes_a_half_filled_disk(lab, rack, with_scratch, tmp_path, source):
    tenant = Tenant(rack(f"finish-{source}", FAULTY), with_scratch)
    node, disk = tenant.node, tenant.node.spec.disk
    tenant.cut_power_amid_writes()
    assert disks.table_signatures(disk) == set()

    (tmp_path / "LOSTWAX.CFG").write_text(media.config(node))
    arguments = {
        "wire": ["finish", disk, "--config", tmp_path / "LOSTWAX.CFG"],
        "store": ["--store", lab.state.store, "finish", disk, "--deployment", tenant.instance.id],
    }
    disks.tool(paths.image_service(), *arguments[source])
    assert b"No problems found" in disks.tool("sgdisk", "--verify", disk)

    wait.until(lambda: not node.bmc.media()["Inserted"], "Ironic to eject the media", BOOT_TIMEOUT)
    tenant.boot()
    assert not tenant.instance.console.lines_with("lostwax: ")
    tenant.verify_native()


def test_media_of_a_complete_or_revoked_deployment_write_nothing(lab, rack, small):
    node = rack("stale-media", Hardware(cpus=1, disk_bytes=DISK_BYTES))
    instance = Instance.deploy(node, small, background_copy=False)
    instance.wait_for_login()
    stale = media.read(node)

    def boot(expected):
        instance.run("mount -o remount,ro /")
        node.bmc.reset("ForceOff")
        console = node.console.from_now()
        node.bmc.reset("On")
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        assert console.lines_with(expected), console.ending()
        guest.assert_every_cpu(instance, virtualized=False)
        by_guest = instance.run("mount -o remount,ro /; sync; awk '{print $7}' /sys/block/sda/stat")
        assert node.disk_statistics()["wr_bytes"] == int(by_guest) * disks.SECTOR

    # In maintenance, the driver leaves the media in.
    lab.ironic.change("PUT", node.name, "/maintenance", {})
    try:
        lab.images.set_background_copy(instance.id, True)
        extent = disks.view_range(instance, "map")
        wait.until(
            lambda: not any(disks.read(node.spec.disk, extent.start, extent.length)),
            "the copy to end and release its map",
            BOOT_TIMEOUT,
        )
        assert instance.status()["state"] == "complete"
        boot("lostwax: the disk is complete")
    finally:
        lab.ironic.change("DELETE", node.name, "/maintenance")

    instance.wait_until_left(BOOT_TIMEOUT)
    media.swap(node, stale)
    node.bmc.set_override("Cd", "Continuous")
    boot("lostwax: the deployment is over")
