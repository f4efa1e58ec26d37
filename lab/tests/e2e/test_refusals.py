"""What cannot work ends in `deploy failed`, says why, and leaves the disk alone.

The faults are in the hardware, the cabling and the media. The product is the one that ships.
"""

import re
from dataclasses import replace

import pytest

from lostwax_lab import network, wait
from lostwax_lab.instance import Instance
from lostwax_lab.machine.console import HYPERVISOR_ERROR
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.rack.ironic import CONTACT_TIMEOUT

from . import disks, media

GOOD = Hardware(cpus=1, memory_mib=512, disk_bytes=320 * MIB)
BOUND = CONTACT_TIMEOUT + 120
NEVER_HEARD = "never heard from the hypervisor"


def assert_refused(instance, on_console, in_last_error):
    node = instance.node
    record = node.lab.ironic.wait_for_state(node.name, "deploy failed", BOUND)
    said = "\n".join(instance.console.lines_with(HYPERVISOR_ERROR))
    for phrase in on_console:
        assert phrase in said, instance.console.ending()
    for phrase in in_last_error:
        assert phrase in record["last_error"]
    assert not node.bmc.powered()
    assert disks.is_all_garbage(node.spec.disk)
    assert instance.status()["state"] == "revoked"


class TestHeardByTheService:
    @pytest.fixture(scope="class")
    @classmethod
    def deployed(cls, rack, small):
        machines = {
            "no-svm": replace(GOOD, cpu_model="EPYC,-svm"),
            "raid-card": replace(GOOD, controller="megasas"),
            "small-disk": replace(GOOD, disk_bytes=128 * MIB),
        }
        return {name: Instance.deploy(rack(name, made), small) for name, made in machines.items()}

    @pytest.mark.parametrize(
        ("name", "phrases"),
        [
            ("no-svm", ["AMD-V"]),
            ("raid-card", ["no supported disk", "1000:0060"]),
            ("small-disk", ["too small", f"{128 * MIB} bytes", f"{256 * MIB} bytes"]),
        ],
    )
    def test_the_cause_is_on_the_console_and_in_last_error(self, deployed, name, phrases):
        assert_refused(deployed[name], phrases, phrases)


def spoil_key(instance):
    """Swap the node's media for a copy with another key, as a mix-up at the BMC would."""
    node = instance.node

    def waiting():
        return instance.raise_if_failed()["provision_state"] != "deploying" and node.bmc.powered()

    wait.until(waiting, "Ironic to power the node on, and to let go of the BMC", BOUND)
    spoiled, count = re.subn(rb"key = [0-9a-f]{64}", b"key = " + b"5a" * 32, media.read(node))
    assert count == 1
    node.bmc.reset("ForceOff")
    media.swap(node, spoiled)
    node.bmc.reset("On")


@pytest.mark.full
class TestNeverHeard:
    """These last as long as Ironic's patience, so they run side by side."""

    @pytest.fixture(scope="class")
    @classmethod
    def deployed(cls, rack, small):
        wrong_key, cut_off = rack("wrong-key", GOOD), rack("cut-off", GOOD)
        odd_nic = rack("odd-nic", replace(GOOD, nic="pcnet"))
        # The first is cut off only until its key is spoiled, so that the right one is never used.
        for node in (wrong_key, cut_off):
            network.MANAGEMENT.set_forwarding(node.spec.slot, False)
        instances = {
            node.name: Instance.deploy(node, small) for node in (wrong_key, cut_off, odd_nic)
        }
        spoil_key(instances["wrong-key"])
        network.MANAGEMENT.set_forwarding(wrong_key.spec.slot, True)
        return instances

    def test_an_unknown_nic(self, deployed):
        assert_refused(deployed["odd-nic"], ["no supported NIC", "1022:2000"], [NEVER_HEARD])

    def test_an_unreachable_service(self, deployed):
        assert_refused(deployed["cut-off"], ["cannot reach the image service"], [NEVER_HEARD])

    def test_a_wrong_key(self, deployed):
        assert_refused(deployed["wrong-key"], ["refused the key"], [NEVER_HEARD, "wrong key"])
        assert deployed["wrong-key"].status()["served_bytes"] == 0


@pytest.mark.full
def test_an_image_for_512_byte_sectors_does_not_go_on_a_4kn_disk(rack, small):
    node = rack("wrong-sectors", replace(GOOD, controller="nvme", sector_bytes=4096))
    assert_refused(Instance.deploy(node, small), ["512", "4096"], ["512", "4096"])


@pytest.mark.full
def test_a_hint_that_fits_no_disk_lists_those_found(rack, small):
    node = rack("wrong-hint", GOOD)
    found = [node.spec.root_drive.serial]
    assert_refused(Instance.deploy(node, small, root_device={"serial": "other"}), found, found)
