"""Hypervisors that deploy one image share its copy, whichever NIC each has."""

import pytest

from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest

pytestmark = pytest.mark.full


@pytest.mark.parametrize("nics", [("e1000e", "virtio-net"), ("rtl8139", "rtl8139")], ids="-".join)
def test_two_nodes_take_chunks_from_one_group_and_end_with_the_right_disks(rack, traced, nics):
    def deploy(number, nic):
        node = rack(f"sharing-{number}", Hardware(cpus=1, nic=nic, disk_bytes=320 * MIB))
        return Instance.deploy(node, traced, background_copy=False)

    instances = [deploy(number, nic) for number, nic in enumerate(nics)]
    for instance in instances:
        instance.wait_for_login()
    written = [guest.stop_writing(instance) for instance in instances]
    for instance in instances:
        instance.set_background_copy(True)

    for instance, own in zip(instances, written, strict=True):
        instance.wait_until_left(BOOT_TIMEOUT)
        # How much more depends on how evenly the host runs the two emulators.
        assert instance.status()["multicast_bytes"] > 2 * MIB, instance.console.ending()
        assert not instance.console.lines_with("has false chunks")
        assert sorted(disks.sectors_unlike_view(instance) - own)[:20] == []
