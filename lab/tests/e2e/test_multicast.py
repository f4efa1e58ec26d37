"""Hypervisors that deploy one image share its copy, whichever NIC each has."""

import pytest

from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest

pytestmark = pytest.mark.full


@pytest.mark.parametrize("nics", [("e1000e", "virtio-net"), ("rtl8139", "rtl8139")], ids="-".join)
def test_two_nodes_take_most_of_the_image_from_one_group(rack, traced, nics):
    def deploy(number, nic):
        node = rack(f"sharing-{number}", Hardware(cpus=1, nic=nic, disk_bytes=320 * MIB))
        return Instance.deploy(node, traced, background_copy=False)

    instances = [deploy(number, nic) for number, nic in enumerate(nics)]
    for instance in instances:
        instance.wait_for_login()
    written = [guest.stop_writing(instance) for instance in instances]
    before = [instance.fresh_status() for instance in instances]
    for instance in instances:
        instance.set_background_copy(True)

    for instance, earlier, own in zip(instances, before, written, strict=True):
        instance.wait_until_left(BOOT_TIMEOUT)
        status = instance.status()
        by_unicast = status["served_bytes"] - earlier["served_bytes"]
        assert status["multicast_bytes"] > max(by_unicast, 16 * MIB), instance.console.ending()
        assert not instance.console.lines_with("has false chunks")
        assert sorted(disks.sectors_unlike_view(instance) - own)[:20] == []
