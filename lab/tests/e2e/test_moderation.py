"""The pace of the background copy follows instance_info while the instance runs."""

import time

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import MIB, Hardware

from . import guest

INTERVAL_MS = 1000
WRITES = 10


@pytest.mark.full
def test_a_write_interval_slows_the_copy_until_it_is_taken_away(lab, rack, small):
    node = rack("moderation", Hardware(cpus=1, disk_bytes=320 * MIB))
    instance = Instance.deploy(node, small, background_copy=False, lostwax_boot_profile=False)
    instance.wait_for_login()
    instance.run("mount -o remount,ro /")

    def set_interval(milliseconds):
        lab.ironic.set_field(node.name, "instance_info/lostwax_write_interval_ms", milliseconds)
        wait.until(
            lambda: instance.status()["moderation"]["write_interval_ms"] == milliseconds,
            "the interval to reach the service",
            timeout=120,
        )

    def writes():
        return node.disk_statistics()["wr_operations"]

    set_interval(INTERVAL_MS)
    began, before = time.monotonic(), writes()
    instance.set_background_copy(True)
    wait.until(lambda: writes() >= before + WRITES, "the copy to creep on", BOOT_TIMEOUT)
    # A slow host only lowers the count. A commit of the map adds two writes now and then.
    assert writes() - before <= 2 * (time.monotonic() - began) * 1000 / INTERVAL_MS + 2
    guest.assert_mid_copy(instance)

    # At the old pace the rest would take far longer than this wait.
    set_interval(0)
    instance.wait_until_left(BOOT_TIMEOUT)
