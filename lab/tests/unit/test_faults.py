"""The faults themselves: a test that rests on one is only as good as it is."""

import random
import struct

import pytest

from lostwax_lab.faults.link import DEAD, Damage, Direction, swap_words
from lostwax_lab.machine import volatile_disk
from lostwax_lab.machine.volatile_disk import SECTOR, DiskFaults, Survivors, VolatileDisk

WRITE = 8 * SECTOR


@pytest.fixture
def volatile(tmp_path):
    """Holds `o` for old, then `f` for flushed in its first write's worth."""
    path = tmp_path / "disk.raw"
    path.write_bytes(b"o" * 64 * WRITE)
    volatile = VolatileDisk(path)
    volatile.write(0, b"f" * WRITE)
    volatile.flush()
    return volatile


def letters(volatile, count):
    return volatile.path.read_bytes()[: count * WRITE : WRITE]


@pytest.mark.parametrize(
    ("survivors", "left"), [(Survivors.NONE, b"foo"), (Survivors.NEWEST, b"dco")]
)
def test_a_loss_of_power_takes_back_unflushed_writes(volatile, survivors, left):
    for place, letter in ((0, b"a"), (2, b"b"), (1, b"c"), (0, b"d")):
        volatile.write(place * WRITE, letter * WRITE)
    assert letters(volatile, 3) == b"dcb"
    DiskFaults(survivors=survivors).save(volatile.path)
    volatile_disk.close(volatile)
    assert letters(volatile, 3) == left
    assert (
        volatile_disk.lost_bytes(volatile.path) == (4 if survivors is Survivors.NONE else 2) * WRITE
    )


def test_by_chance_writes_are_kept_lost_and_torn(volatile):
    places = range(WRITE, 64 * WRITE, WRITE)
    for place in places:
        volatile.write(place, b"n" * WRITE)
    volatile.lose_power(Survivors.ANY, random.Random(0))
    content = volatile.path.read_bytes()
    ends = {content[place : place + WRITE : WRITE - 1] for place in places}
    assert ends == {b"nn", b"oo", b"no"}
    assert letters(volatile, 1) == b"f"


def test_a_full_cache_writes_back_its_oldest(volatile, monkeypatch):
    monkeypatch.setattr(volatile_disk, "CACHE_BYTES", WRITE)
    volatile.write(WRITE, b"a" * WRITE)
    volatile.write(2 * WRITE, b"b" * WRITE)
    volatile.lose_power(Survivors.NONE, random.Random(0))
    assert letters(volatile, 3) == b"fao"


def test_writes_fail_for_as_long_as_ordered(volatile):
    DiskFaults(fail_writes=True).save(volatile.path)
    with pytest.raises(OSError, match="as ordered"):
        volatile_disk.pwrite(volatile, b"a" * WRITE, 0, 0)
    DiskFaults().save(volatile.path)
    volatile_disk.pwrite(volatile, b"b" * WRITE, WRITE, 0)
    assert letters(volatile, 2) == b"fb"


def udp_frame(number):
    payload = random.Random(number).randbytes(100)
    return bytes(12) + b"\x08\x00\x45" + bytes(8) + b"\x11" + bytes(18) + payload


def carried(damage):
    direction = Direction("seed")
    direction.damage = damage
    frames = [udp_frame(number) for number in range(1000)]
    return frames, [out for frame in frames for out in direction.carry(frame)]


def test_a_clean_link_changes_nothing_and_a_dead_one_carries_nothing():
    sent, arrived = carried(Damage())
    assert arrived == sent
    assert carried(DEAD)[1] == []


def test_frames_are_lost_repeated_and_overtaken():
    sent, arrived = carried(Damage(loss=0.05, reordering=0.05, duplication=0.05))
    order = [sent.index(frame) for frame in arrived]
    assert 920 < len(set(order)) < 980
    assert len(order) > len(set(order))
    assert order != sorted(order)


def test_swapped_words_keep_the_checksum():
    frame = udp_frame(0)
    spoiled = swap_words(frame, random.Random(0))
    assert spoiled != frame
    assert spoiled[:42] == frame[:42]
    assert sum(struct.unpack("!71H", spoiled)) == sum(struct.unpack("!71H", frame))
    assert swap_words(bytes(60), random.Random(0)) is None
