"""The BMC does what Redfish promises. The other tests lean on that. No hypervisor takes part."""

import re

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import Hardware

from . import disks
from .disks import SECTOR


@pytest.fixture(scope="module")
def node(lab, small, tmp_path_factory):
    """The small guest is on the disk, and a copy of its boot partition in the virtual CD."""
    folder = tmp_path_factory.mktemp("cd")
    esp = disks.partitions(small.path)[1]
    (folder / "esp").write_bytes(
        disks.read(small.path, esp["start"] * SECTOR, esp["size"] * SECTOR)
    )
    iso = folder / "boot.iso"
    disks.tool("xorriso", "-as", "mkisofs", "-e", "esp", "-no-emul-boot", "-o", iso, folder / "esp")

    node = lab.add_node("bmc", Hardware(cpus=1))
    disks.tool("cp", "--sparse=always", small.path, node.spec.disk)
    node.bmc.insert(lab.publish(iso, iso.name))
    yield node
    node.remove()


def boot(node, reset, *, to_login=False):
    """The bus of the device that the firmware started."""
    console = node.console.from_now()
    node.bmc.reset(reset)
    pattern = re.compile(r"BdsDxe: starting .*/(USB|Sata)\(")
    bus = wait.until(lambda: pattern.search(console.text()), "a boot loader", BOOT_TIMEOUT)[1]
    if to_login:
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
    return bus


def test_a_one_time_override_lasts_one_boot(node):
    node.bmc.reset("ForceOff")
    node.bmc.set_override("Cd", "Once")
    assert boot(node, "On") == "USB"
    assert node.bmc.override() == ("None", "Disabled")
    assert boot(node, "ForceRestart") == "Sata"


@pytest.mark.full
def test_the_guests_own_reboot_follows_an_override_set_while_it_ran(node):
    """A graceful restart is Ctrl-Alt-Del: the guest resets the machine, not the BMC."""
    node.bmc.set_override("Hdd", "Continuous")
    assert boot(node, "ForceRestart", to_login=True) == "Sata"
    node.bmc.set_override("Cd", "Once")
    assert boot(node, "GracefulRestart", to_login=True) == "USB"
    assert boot(node, "GracefulRestart") == "Sata"


def test_a_persistent_override_lasts_until_the_media_are_ejected(node):
    node.bmc.set_override("Cd", "Continuous")
    assert boot(node, "ForceRestart") == "USB"
    assert boot(node, "ForceRestart") == "USB"
    node.bmc.reset("ForceOff")
    assert boot(node, "On") == "USB"
    node.bmc.eject()
    assert boot(node, "ForceRestart") == "Sata"
