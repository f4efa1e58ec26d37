"""A hypervisor that stays: asleep, answering, back after each boot, and gone when told."""

import time
from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB, Hardware

from . import guest

SMALL = Hardware(cpus=1, memory_mib=512, disk_bytes=320 * MIB)
PATIENCE = 120


def report(instance):
    """The next answer of a hypervisor that has become resident."""
    began = time.monotonic()

    def answered():
        elapsed = time.monotonic() - began
        said = instance.status()["hypervisor"]
        is_fresh = said and said["seconds_since_heard"] < elapsed
        return said if is_fresh and said["stage"] == "resident" and said["alive"] else None

    return wait.until(answered, "an answer from the resident hypervisor", COPY_TIMEOUT)


def asleep(instance):
    """Two answers between which none of the guest's interrupts has made it exit."""
    reports = [report(instance)]

    def still():
        reports.append(report(instance))
        earlier, later = (each["exits_by_reason"]["apic"] for each in reports[-2:])
        return earlier == later

    wait.until(still, "the hypervisor to sleep", 2 * PATIENCE)
    return reports[-2:]


def deploy(rack, name, hardware, image):
    instance = Instance.deploy(rack(name, hardware), image, lostwax_policy="resident")
    instance.wait_for_login()
    return instance


def send_away(instance):
    node = instance.node
    node.lab.ironic.set_field(node.spec.uuid, "instance_info/lostwax_policy", "vanish")
    instance.wait_until_left()
    guest.assert_every_cpu(instance, virtualized=False)
    assert (node.bmc.override(), node.bmc.media()["Inserted"]) == (("Hdd", "Continuous"), False)


def test_it_answers_in_its_sleep_and_comes_back_with_the_service_down(rack, small):
    instance = deploy(rack, "resident", SMALL, small)
    node = instance.node
    asleep(instance)
    assert node.virtualized() == [True]
    assert guest.nmis(instance) == 0
    assert node.record()["driver_internal_info"]["lostwax_phase"] == "resident"

    with node.lab.service_stopped("images"):
        console = instance.reboot()
        assert console.lines_with("boots without the image service")
        assert node.virtualized() == [True]
    assert report(instance)["exits_by_reason"]["disk_register"] == 0
    assert instance.status()["state"] == "complete"

    node.undeploy()
    assert instance.status()["state"] == "revoked"
    assert (node.bmc.powered(), node.bmc.media()["Inserted"]) == (False, False)


@pytest.mark.full
def test_it_starts_with_the_control_plane_down_and_a_rebuild_ends_it(rack, small):
    first = deploy(rack, "resident-rebuilt", SMALL, small)
    node = first.node
    report(first)
    first.run("touch /root/kept; sync")

    with node.lab.service_stopped("ironic", "files", "images"):
        node.bmc.reset("ForceOff")
        console = node.console.from_now()
        node.bmc.reset("On")
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        assert node.virtualized() == [True]
    report(first)
    assert first.run("ls /root") == "kept"

    # With another policy in instance_info, the driver would send it away before the rebuild.
    second = Instance.deploy(node, small, verb="rebuild", lostwax_policy="resident")
    second.wait_for_login()
    assert first.status()["state"] == "revoked"
    report(second)
    assert node.virtualized() == [True]
    assert second.run("ls /root") == ""


@pytest.mark.full
def test_nmis_and_cpus_stay_the_guests_until_it_is_sent_away(rack, small, record_property):
    instance = deploy(rack, "resident-smp", replace(SMALL, cpus=2, controller="nvme"), small)
    node = instance.node
    asleep(instance)
    assert guest.nmis(instance) == 0

    # The BMC's, which the guest takes on its first CPU, and then one CPU's for the other.
    for count in range(1, 6):
        node.ask_emulator("inject-nmi")
        wait.until(lambda count=count: guest.nmis(instance) >= count, "the guest's NMI", PATIENCE)
    instance.run("echo l > /proc/sysrq-trigger")
    taken = guest.nmis(instance)
    asleep(instance)
    assert guest.nmis(instance) == taken

    instance.run(
        "for n in 0 1; do (while :; do dd if=/dev/nvme0n1 of=/dev/null bs=4k count=20000 "
        "iflag=direct; done) > /dev/null 2>&1 & echo $! >> /tmp/readers; done"
    )
    before, began = report(instance), time.monotonic()
    reads = node.disk_statistics()["rd_operations"]
    after = [report(instance) for _ in range(3)][-1]
    exits = {k: v - before["exits_by_reason"][k] for k, v in after["exits_by_reason"].items()}
    assert node.disk_statistics()["rd_operations"] > reads
    instance.run("kill $(cat /tmp/readers)")
    assert (exits["doorbell"], exits["disk_register"], exits["apic"], exits["sleep"]) == (0,) * 4
    rate = (sum(exits.values()) - exits["cpuid"]) / (time.monotonic() - began)
    record_property("resident_exits_per_s", rate)
    print(f"Under disk load, CPUID aside: {rate:.1f} exits a second, {exits}")

    guest.set_online(instance, 1, False)
    asleep(instance)
    guest.set_online(instance, 1, True)
    guest.assert_every_cpu(instance, virtualized=True)

    node.shut_down(BOOT_TIMEOUT)
    wait.until(lambda: not instance.status()["hypervisor"]["alive"], "its silence", PATIENCE)
    node.lab.ironic.change("PUT", node.spec.uuid, "/states/power", {"target": "power on"})
    instance.wait_for_ssh()
    asleep(instance)
    guest.assert_every_cpu(instance, virtualized=True)
    send_away(instance)
    assert guest.nmis(instance) == 0


@pytest.mark.full
def test_without_an_alarm_it_stays_awake_and_a_half_filled_disk_waits(rack, small):
    node = rack("resident-awake", replace(SMALL, nic="e1000"))
    instance = Instance.deploy(node, small, background_copy=False, lostwax_policy="resident")
    instance.wait_for_login()
    instance.wait_for_ssh()
    instance.run("sync")
    with node.lab.service_stopped("images"):
        console = node.console.from_now()
        node.bmc.reset("ForceRestart")
        # Once in the bounded wait, and again in the one that follows.
        wait.until(
            lambda: len(console.lines_with("error: cannot reach the image service")) > 1,
            "the hypervisor to go on waiting",
            BOOT_TIMEOUT,
        )
        assert not console.lines_with("starting the boot loader")
    instance.set_background_copy(True)
    instance.wait_for_ssh()
    assert report(instance)["exits"] < report(instance)["exits"]
    send_away(instance)
