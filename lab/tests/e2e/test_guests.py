"""Other systems than the small guest, each from an empty disk to its end."""

import re

import pytest

from lostwax_lab import wait
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest

pytestmark = pytest.mark.full

DISK = 320 * MIB


@pytest.fixture(scope="session")
def xen(built_guests):
    return built_guests["xen"]


@pytest.fixture(scope="session")
def memtest(built_guests):
    return built_guests["memtest"]


@pytest.mark.parametrize("controller", ["nvme", "ide"])
def test_debian_with_grub_and_linux_6_1(rack, debian, controller):
    """On AHCI, test_machines.py deploys it."""
    hardware = Hardware(controller=controller, disk_bytes=debian.roomy_disk_bytes)
    instance = Instance.deploy(rack(f"debian-{controller}", hardware), debian, None, False)
    instance.wait_for_login()
    instance.wait_for_ssh()
    assert instance.run("uname -r").startswith("6.1.")
    instance.run("head -c 8M /dev/urandom | tee file | sha256sum > sum; sync")
    guest.assert_mid_copy(instance)
    assert instance.node.virtualized() == [True, True]

    instance.set_background_copy(True)
    instance.wait_until_left()
    instance.run("echo 3 | sudo tee /proc/sys/vm/drop_caches; sha256sum --check sum < file")
    assert instance.run("sudo dpkg --verify coreutils systemd grub-efi-amd64-bin") == ""


def test_xen_with_a_dom0_that_uses_the_disk(rack, xen, payload):
    instance = Instance.deploy(rack("xen", Hardware(disk_bytes=DISK)), xen, background_copy=False)
    instance.wait_for_login()
    instance.wait_for_ssh()
    assert instance.run("cat /sys/hypervisor/type") == "xen"
    # The copy takes its bytes from unfilled blocks, and puts them into others.
    instance.run(f"dd if={PAYLOAD} of=/root/copy bs={MIB} count=4 conv=fsync")
    guest.assert_mid_copy(instance)
    assert instance.node.virtualized() == [True, True]

    instance.set_background_copy(True)
    instance.wait_until_left()
    assert instance.status()["hypervisor"]["stage"] == "left"
    assert guest.checksum(instance, "/root/copy") == guest.sha256(payload[: 4 * MIB])
    assert disks.read_file(instance.node.spec.disk, PAYLOAD) == payload


def assert_memtest_goes_on(console):
    """It draws its screen anew every other second, with the errors so far."""

    def errors(part):
        return re.findall(r"Errors: (\d+) ", part.text())

    fresh = console.from_now()
    wait.until(lambda: len(errors(fresh)) >= 3, "memtest86+ to draw its screen", BOOT_TIMEOUT)
    assert set(errors(console)) == {"0"}


def test_memtest_finds_no_error_and_the_status_is_true(rack, memtest):
    node = rack("memtest", Hardware(disk_bytes=DISK, display=True))
    instance = Instance.deploy(node, memtest, background_copy=False)
    instance.wait_until_active()
    assert_memtest_goes_on(instance.console)
    guest.assert_mid_copy(instance)
    assert node.virtualized() == [True, True]

    instance.set_background_copy(True)
    wait.until(lambda: instance.status()["state"] == "revoked", "the end", COPY_TIMEOUT, 1)
    assert_memtest_goes_on(instance.console)
    status = instance.status()
    assert status["completed"]
    still_virtualized = {"left": [False, False], "stayed": [True, True]}
    assert node.virtualized() == still_virtualized[status["hypervisor"]["stage"]]
    assert disks.sectors_unlike_view(instance) == set()

    node.bmc.reset("ForceOff")
    console = instance.console.from_now()
    node.bmc.reset("On")
    assert_memtest_goes_on(console)
    assert node.virtualized() == [False, False]
