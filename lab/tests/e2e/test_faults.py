"""One deployment on each controller goes through every fault in turn, and then ends."""

import time

import pytest

from lostwax_lab import wait
from lostwax_lab.faults.link import DEAD, Damage
from lostwax_lab.faults.relay import Relay
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.volatile_disk import DiskFaults

from . import disks, guest
from .tenant import DISK_BYTES, Tenant

full = pytest.mark.full


@pytest.fixture(
    scope="module",
    params=[pytest.param("ahci-e1000e", marks=full), "nvme-virtio-net", "ide-rtl8139"],
)
def deployed(request, lab, with_scratch):
    controller, _, nic = request.param.partition("-")
    hardware = Hardware(controller=controller, nic=nic, disk_bytes=DISK_BYTES, faulty_disk=True)
    node = lab.add_node(f"faults-{controller}", hardware)
    try:
        disks.fill_with_garbage(node.spec.disk)
        yield Tenant(node, with_scratch)
    finally:
        node.remove()


@pytest.fixture
def tenant(deployed):
    guest.assert_mid_copy(deployed.instance)
    return deployed


def wait_for_stall(tenant):
    """Returns what the status says is awaited."""
    return wait.until(lambda: tenant.instance.status()["hypervisor"]["stall"], "a stall", 120)


def wait_for_flow(tenant):
    wait.until(lambda: not tenant.instance.status()["hypervisor"]["stall"], "the stall to end", 120)


def test_a_power_cut_at_a_flush(tenant):
    tenant.cut_power_at_a_flush()
    tenant.boot()
    tenant.verify()


@full
def test_a_power_cut_amid_unflushed_writes(tenant):
    tenant.cut_power_amid_writes()
    tenant.boot()
    tenant.verify()


@full
def test_the_service_is_killed_and_restarted(lab, tenant):
    served = tenant.instance.status()["served_bytes"]
    tenant.start("--end_fsync=1", "--rate_iops=20")
    wait.until(lambda: tenant.instance.status()["served_bytes"] > served, "a fetch", BOOT_TIMEOUT)
    with lab.service_stopped("images"):
        wait.until(tenant.is_waiting, "fio to wait", BOOT_TIMEOUT)
    tenant.finish()
    tenant.verify()


def sit_out_an_outage(tenant, seconds):
    """Returns what fio said. Past its time-outs the guest may see errors, but never wrong data."""
    instance = tenant.instance
    with Relay(tenant.node.spec.slot) as link:
        link.damage(DEAD)
        tenant.start("--end_fsync=1")
        wait.until(tenant.is_waiting, "fio to wait", BOOT_TIMEOUT)
        end = time.monotonic() + seconds

        def over():
            guest.assert_every_cpu(instance, virtualized=True)
            return time.monotonic() > end

        wait.until(over, "the outage to end", seconds + BOOT_TIMEOUT, interval=10)
        assert instance.status()["hypervisor"]["seconds_since_heard"] >= seconds - 1
        wait_for_stall(tenant)
    said = tenant.finish(may_fail=True)
    wait_for_flow(tenant)
    tenant.verify()
    return said


@full
def test_a_link_outage_of_a_minute(tenant):
    """And a little more: Linux resets an NVMe controller after two time-outs of 30 s."""
    sit_out_an_outage(tenant, 70)


@full
@pytest.mark.skipif(
    "not config.getoption('--long-outage', False)",
    reason="it takes 15 minutes for each controller: ask for it with --long-outage",
)
def test_a_link_outage_of_15_minutes(tenant):
    print(sit_out_an_outage(tenant, 15 * 60), tenant.instance.run("dmesg | tail -n 100"))


def write_across(tenant, damage):
    """Returns the counts of what happened to the frames for the node."""
    with Relay(tenant.node.spec.slot) as link:
        link.damage(damage)
        tenant.write()
    tenant.verify()
    return link.to_node.counts


@full
def test_loss_reordering_and_duplicates(tenant):
    counts = write_across(tenant, Damage(loss=0.05, reordering=0.05, duplication=0.05))
    assert min(counts["lost"], counts["reordered"], counts["duplicated"]) > 50


@full
def test_corrupted_packets(tenant):
    assert write_across(tenant, Damage(corruption=0.05))["corrupted past the checksum"] > 20


@full
def test_a_write_error_of_the_local_disk(tenant):
    disk = tenant.node.spec.disk
    DiskFaults(fail_writes=True).save(disk)
    try:
        tenant.start("--end_fsync=1")
        assert wait_for_stall(tenant) == "disk"
        assert tenant.is_waiting()
    finally:
        DiskFaults().save(disk)
    tenant.finish()
    wait_for_flow(tenant)
    tenant.verify()


@full
def test_firmware_that_falls_through_to_the_disk_boots_nothing(tenant):
    bmc, console = tenant.node.bmc, tenant.node.console.from_now()
    bmc.reset("ForceOff")
    bmc.set_override("Hdd", "Continuous")
    try:
        bmc.reset("On")
        console.wait_for("Shell>", BOOT_TIMEOUT)
        assert any("QEMU" in line for line in console.lines_with("failed to load"))
        assert all("Shell" in line for line in console.lines_with("BdsDxe: starting"))
    finally:
        bmc.reset("ForceOff")
        bmc.set_override("Cd", "Continuous")
    tenant.boot()
    tenant.verify()


def test_the_copy_ends_and_the_hypervisor_leaves_with_all_data_whole(tenant):
    tenant.complete()
