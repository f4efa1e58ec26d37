"""Migrations, checkpoints and snapshots with no Ironic: the hypervisor and the service alone."""

import re
import time
from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.errors import ApiError
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine import firmware
from lostwax_lab.machine.hardware import MIB, Disk
from lostwax_lab.migration.resident import Resident
from lostwax_lab.migration.transfer import Move, Transfer
from lostwax_lab.network import MANAGEMENT, shape

from . import disks, guest
from .machines import Machines, migrate
from .tenant import Tenant
from .traveller import HARDWARE, boot_id, read_variable, soil, travelling, write_variable

pytestmark = pytest.mark.full

MACHINES = {
    "ahci": HARDWARE,
    "nvme": replace(HARDWARE, controller="nvme", tenant_nic="e1000"),
    "ide": replace(HARDWARE, controller="ide", tenant_nic="rtl8139"),
}


@pytest.fixture(scope="class")
def machines(request, lab, light):
    machines = Machines(lab, light, keep=bool(request.config.getoption("--lab")))
    yield machines
    machines.close()


def unique(name):
    """A lab that is kept has the names of earlier runs."""
    return f"{name}-{time.time_ns()}"


def boot_cold(tenant):
    tenant.node.bmc.reset("ForceOff")
    tenant.boot()
    guest.assert_every_cpu(tenant.instance, virtualized=True)
    tenant.verify()


@pytest.mark.parametrize("hardware", MACHINES.values(), ids=MACHINES)
def test_there_and_back(machines, hardware):
    tenant = machines.tenant(hardware)
    instance, first = tenant.instance, tenant.node
    note = "at-home"
    with travelling(tenant) as busy:
        write_variable(busy.session, note)
        for destination in (machines.destination(hardware), first):
            soil(destination)
            with busy.moving():
                migrate(instance, destination)
            assert read_variable(busy.session) == note
            write_variable(busy.session, note := f"at-{destination.name}")
            assert read_variable(busy.session) == note

    boot_cold(tenant)
    assert boot_id(instance) != busy.boot_id
    assert read_variable(instance) == note
    write_variable(instance, "rebooted")
    assert read_variable(instance) == "rebooted"


def test_a_guest_that_dirties_too_fast_is_slowed(machines):
    tenant, destination = machines.tenant(), machines.destination()
    # The checker's 16 MiB then take over a second, which is more than any pause may.
    shape(MANAGEMENT.port(destination.spec.slot), "100mbit")
    # Five times the link's rate. With no limit, a fast host outruns it even at 3% of its time.
    with travelling(tenant, pages_per_second=16384, spin=True) as busy, busy.moving():
        move = Move.migrate(tenant.instance, destination)
        move.wait_for("throttled", lambda now: (now["progress"] or {}).get("throttle_percent"))
        move.finish()


def test_a_dry_run_and_a_cancel_leave_the_source_working(machines):
    tenant, destination = machines.tenant(), machines.destination()
    instance, port = tenant.instance, MANAGEMENT.port(destination.spec.slot)
    with travelling(tenant) as busy:
        untouched = guest.sha256(destination.spec.disk.read_bytes())
        Move.migrate(instance, destination, dry_run=True).undo("fit")
        assert guest.sha256(destination.spec.disk.read_bytes()) == untouched

        shape(port, "20mbit")
        move = Move.migrate(instance, destination)
        move.wait_for("under way", lambda now: (now["progress"] or {}).get("disk_sent_bytes"))
        move.cancel()
        move.undo("cancelled")
        assert disks.table_signatures(destination.spec.disk) == set()
        busy.check()

        shape(port)
        with busy.moving():
            migrate(instance, destination)


@pytest.mark.parametrize("hardware", MACHINES.values(), ids=MACHINES)
def test_a_checkpoint_is_restored(machines, hardware):
    tenant, name = machines.tenant(hardware), unique("checkpoint")
    instance, destination = tenant.instance, machines.destination(hardware)
    images = destination.lab.images
    tenant.write()
    instance.run("echo before > /tmp/when")
    with travelling(tenant) as busy:
        Transfer.of(instance, "checkpoint", name=name).wait_for_state("committed")
        # Saving has probed the source's devices, which had to be rebuilt.
        busy.check()
    instance.run(f"echo after > /tmp/when; dd if=/dev/zero of={tenant.device} count=64 conv=fsync")

    with pytest.raises(ApiError) as refusal:
        Move.restore(instance, destination, name)
    assert refusal.value.status == 409
    instance.node.bmc.reset("ForceOff")
    images.request("POST", f"/v1/deployments/{instance.id}/revoke")
    Move.restore(instance, destination, name).finish()

    assert (boot_id(instance), instance.run("cat /tmp/when")) == (busy.boot_id, "before")
    tenant.verify()
    # The checkers were running when it was saved. Only their ssh session is gone.
    instance.run("touch /tmp/enough; killall memcheck; while pidof fio; do sleep 0.2; done")
    instance.run("until grep -v ^pass /tmp/memory.log; do sleep 0.2; done")
    assert instance.run("tail -n 1 /tmp/memory.log") == "whole"
    assert "err= 0" in instance.run("cat /tmp/churn.log")
    boot_cold(tenant)
    images.request("DELETE", f"/v1/checkpoints/{name}")


def test_a_snapshot_boots(machines):
    tenant, name = machines.tenant(), unique("snapshot")
    instance = tenant.instance
    instance.run("mount -o remount,rw /")
    written = guest.write_random(instance, "/root/kept", MIB)
    tenant.quieten()
    with travelling(tenant) as busy:
        Transfer.of(instance, "snapshot", name=name, owner="tenant").wait_for_state("committed")
        busy.check()
    instance.node.bmc.reset("ForceOff")

    node = machines.destination(replace(MACHINES["nvme"], disk_bytes=384 * MIB))
    copy = Resident.create(node, name, owner="tenant")
    copy.settle()
    assert copy.run("hostname") == node.name
    assert guest.checksum(copy, "/root/kept") == written
    Tenant.of(copy).write()


def test_other_firmware_is_no_reason_to_refuse(machines):
    tenant, destination = machines.tenant(), machines.destination()
    instance = tenant.instance
    firmware.flash(destination.spec, firmware.build("2.0.0", HARDWARE))
    with travelling(tenant) as busy:
        write_variable(busy.session, "moved")
        with busy.moving():
            migrate(instance, destination)
    boot_cold(tenant)
    assert instance.run("cat /sys/class/dmi/id/bios_version") == "2.0.0"
    assert read_variable(instance) == "moved"


def assert_refused(instance, destination, phrase):
    before, boot = guest.sha256(destination.spec.disk.read_bytes()), boot_id(instance)
    error = Move.migrate(instance, destination).undo("failed")["error"]
    assert re.search(phrase, error), error
    assert guest.sha256(destination.spec.disk.read_bytes()) == before
    assert boot_id(instance) == boot


class TestAnUnlikeDestinationIsRefused:
    @pytest.fixture(scope="class")
    @classmethod
    def instance(cls, machines):
        return machines.tenant().instance

    @pytest.mark.parametrize(
        ("change", "phrase"),
        [
            pytest.param({"cpu_model": "EPYC-Rome,+svm,+npt"}, "CPU", id="cpu"),
            pytest.param({"cpus": 1}, "CPU", id="cpus"),
            pytest.param({"memory_mib": 384}, "memory|RAM", id="ram"),
            pytest.param({"tenant_nic": "e1000"}, "00:04.0", id="pci"),
            pytest.param({"disk_bytes": 310 * MIB}, "disk", id="disk"),
        ],
    )
    def test_by_name(self, machines, instance, change, phrase):
        assert_refused(instance, machines.destination(replace(HARDWARE, **change)), phrase)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        pytest.param({"tenant_nic": "virtio-net"}, "00:04.0", id="virtio"),
        pytest.param({"disks_after": (Disk(64 * MIB),)}, "disk", id="data-disk"),
    ],
)
def test_what_would_be_left_behind_is_refused(machines, change, phrase):
    hardware = replace(HARDWARE, **change)
    assert_refused(machines.tenant(hardware).instance, machines.destination(hardware), phrase)


def test_a_vanish_instance_is_refused(machines):
    instance = machines.source(policy="vanish")
    wait.until(lambda: instance.raise_if_failed()["completed"], "the copy to end", BOOT_TIMEOUT)
    with pytest.raises(ApiError, match="vanish") as refusal:
        Move.migrate(instance, machines.destination())
    assert refusal.value.status == 409
