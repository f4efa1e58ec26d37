"""What a guest finds on a board, and on a VM that stands in for one."""

import pytest

from lostwax_lab import wait
from lostwax_lab.boards.guest import DirectGuest
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.network import TENANT

from ..tenant import PARTITION
from . import steps, viewer
from .wire import Wiretap

pytestmark = pytest.mark.full

SCRATCH = f"/dev/vda{PARTITION}"
QUEUES = 4
FLUSHES = 15
"""The place of their count in /sys/block/DISK/stat."""


@pytest.fixture(scope="class", params=steps.KINDS)
def guest(request, bases, with_scratch):
    """Linux uses no more queues than it has CPUs."""
    kind = request.param
    (slot,) = bases(f"devices-{kind}", cpus=QUEUES, **steps.KINDS[kind]).slots
    yield steps.boot_unfilled(slot, with_scratch)
    slot.clear()


class TestASlot:
    def test_the_guest_runs_before_its_volume_is_filled(self, guest):
        assert guest.run("hostname") == guest.node.name
        assert guest.fill()["OperationName"] == "Fill"
        guest.run(f"sha256sum -c {PAYLOAD}.sha256")
        steps.finish_fill(guest)
        assert guest.status()["completed"]

    def test_each_queue_carries_requests(self, guest):
        def interrupts():
            lines = guest.run("grep -- -req /proc/interrupts").splitlines()
            return [sum(map(int, line.split()[1 : 1 + QUEUES])) for line in lines]

        before = interrupts()
        assert len(before) == QUEUES
        for cpu in range(QUEUES):
            guest.run(f"taskset -c {cpu} dd if=/dev/vda of=/dev/null bs=4k count=8 iflag=direct")
        assert all(now > then for then, now in zip(before, interrupts(), strict=True))

    def test_the_disk_takes_flushes_and_discards(self, guest):
        def flushes():
            return int(guest.run("cat /sys/block/vda/stat").split()[FLUSHES])

        def stored_mib():
            return steps.volume_file(guest.node).stat().st_blocks * 512 // MIB

        steps.finish_fill(guest)
        assert guest.run("cat /sys/block/vda/queue/write_cache") == "write back"
        flushed = flushes()
        guest.run(f"dd if=/dev/urandom of={SCRATCH} bs=1M count=1 oflag=direct conv=fsync")
        assert flushes() > flushed
        stored = stored_mib()
        guest.run(f"blkdiscard -l {16 * MIB} {SCRATCH}")
        assert stored_mib() <= stored - 15
        discarded = f"dd if={SCRATCH} bs=1M count=16 iflag=direct status=none"
        assert guest.run(f"{discarded} | tr -d '\\0' | wc -c") == "0"

    def test_frames_from_a_forged_address_never_reach_the_switch(self, guest):
        slot, last = guest.node, TENANT.subnet[-2]
        forge = (
            f"ip link set eth0 address {TENANT.mac(99)}; "
            f"arping -c 2 -w 2 -I eth0 {TENANT.rack_address}; "
            f"ip link set eth0 address {slot.spec.mac}; arping -c 1 -w 1 -I eth0 {last}"
        )
        with Wiretap(slot) as tap:
            guest.run(f"sh -c '{forge}' > /dev/null 2>&1 &")
            assert tap.senders_until(last.packed) == {slot.spec.mac}
        wait.until(lambda: slot.bmc.backend()["FramesForged"], "the base to count them", 60)

    def test_the_serial_console_takes_a_login(self, guest):
        assert viewer.Terminal(guest.node).run("echo $((6 * 7)) | tee /tmp/typed") == "42"
        assert guest.run("cat /tmp/typed") == "42"

    def test_the_display_shows_what_the_guest_draws(self, guest):
        green = 0x00FF00

        def shown():
            width, height, pixels = viewer.screenshot(guest.node)
            return len(pixels) == width * height and pixels.count(green) >= 1 << 14

        assert not shown()
        guest.run(r"printf '\0\377\0\0%.0s' $(seq 32768) > /dev/fb0")
        wait.until(shown, "a green band on the display", BOOT_TIMEOUT)


@pytest.mark.parametrize("kind", steps.KINDS)
def test_an_override_boots_from_the_network_once(bases, light, kind):
    (slot,) = bases(f"pxe-{kind}", **steps.KINDS[kind]).slots
    guest = DirectGuest.create(slot, light)
    slot.bmc.set_override("Pxe", "Once")
    with Wiretap(slot) as tap:
        slot.bmc.reset("ForceRestart")
        assert tap.senders_until(b"PXEClient") == {slot.spec.mac}
    assert slot.bmc.override()[1] == "Disabled"

    slot.bmc.reset("ForceOff")
    guest.console = guest.console.from_now()
    slot.bmc.reset("On")
    guest.wait_for_login()
    assert "PXE" not in guest.console.text()
