"""A disk with a volatile write cache, as a plug-in for nbdkit.

QEMU by itself cannot lose a write, since the host's cache outlives it. Here each write goes
straight to the disk's file, so that the file always shows what a read would return, and is
remembered until the next flush. When the emulator ends, what was not flushed is taken back, all
but an arbitrary part. (nbdkit's own cache filter can only lose everything.)

nbdkit runs this file under the system's Python, so it imports only the standard library.
"""

import json
import os
import random
from collections import deque
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

SECTOR = 512
CACHE_BYTES = 64 << 20
_PIECE = 1 << 20


class Survivors(StrEnum):
    """Which unflushed writes reach the medium as the power fails."""

    ANY = "any"
    """Each write is kept, lost or torn at a sector, by chance."""
    NEWEST = "newest"
    """The later half: the worst case for whatever relies on order without flushing."""
    NONE = "none"


@dataclass(frozen=True)
class DiskFaults:
    """Orders for a faulty disk. They take effect at once."""

    fail_writes: bool = False
    survivors: str = Survivors.ANY
    cut_at_flush_of: int | None = None
    """The power fails at the first flush that finds this many bytes in the cache."""

    def save(self, disk: Path) -> None:
        draft = disk.with_suffix(".faults.new")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(disk.with_suffix(".faults"))

    @classmethod
    def load(cls, disk: Path) -> Self:
        try:
            return cls(**json.loads(disk.with_suffix(".faults").read_text()))
        except FileNotFoundError:
            return cls()


class _Write(NamedTuple):
    offset: int
    old: bytes
    new: bytes


class VolatileDisk:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = os.open(path, os.O_RDWR)
        self.cached_bytes = 0
        self._cache: deque[_Write] = deque()

    def write(self, offset: int, data: bytes) -> None:
        self._cache.append(_Write(offset, os.pread(self.file, len(data), offset), data))
        self.cached_bytes += len(data)
        os.pwrite(self.file, data, offset)
        while self.cached_bytes > CACHE_BYTES:
            self.cached_bytes -= len(self._cache.popleft().new)

    def flush(self) -> None:
        self._cache.clear()
        self.cached_bytes = 0

    def lose_power(self, survivors: str, chance: random.Random) -> int:
        """Returns how many bytes of writes were lost."""
        for write in reversed(self._cache):
            os.pwrite(self.file, write.old, write.offset)
        lost = self.cached_bytes
        for age, write in enumerate(self._cache):
            whole = len(write.new)
            if survivors == Survivors.ANY:
                kept = chance.choice((0, whole, chance.randrange(0, whole, SECTOR)))
            else:
                kept = whole * (survivors == Survivors.NEWEST and age >= len(self._cache) // 2)
            lost -= os.pwrite(self.file, write.new[:kept], write.offset)
        self.flush()
        return lost


def lost_bytes(disk: Path) -> int:
    """How much the latest loss of power took back."""
    return int(disk.with_suffix(".lost").read_text())


# The rest is what nbdkit calls: see nbdkit-python-plugin(3).

API_VERSION = 2
_settings: dict[str, str] = {}


def config(key: str, value: str) -> None:
    _settings[key] = value


def open(readonly: bool) -> VolatileDisk:
    return VolatileDisk(Path(_settings["file"]))


def close(disk: VolatileDisk) -> None:
    lost = disk.lose_power(DiskFaults.load(disk.path).survivors, random.Random())
    disk.path.with_suffix(".lost").write_text(str(lost))
    DiskFaults().save(disk.path)


def get_size(disk: VolatileDisk) -> int:
    return os.fstat(disk.file).st_size


def pread(disk: VolatileDisk, buffer: memoryview, offset: int, flags: int) -> None:
    os.preadv(disk.file, [buffer], offset)


def pwrite(disk: VolatileDisk, data: bytes, offset: int, flags: int) -> None:
    if DiskFaults.load(disk.path).fail_writes:
        raise OSError("the write fails, as ordered")
    disk.write(offset, bytes(data))


def trim(disk: VolatileDisk, count: int, offset: int, flags: int) -> None:
    for start in range(0, count, _PIECE):
        pwrite(disk, bytes(min(_PIECE, count - start)), offset + start, flags)


def flush(disk: VolatileDisk, flags: int) -> None:
    threshold = DiskFaults.load(disk.path).cut_at_flush_of
    if threshold is not None and disk.cached_bytes >= threshold:
        close(disk)
        os._exit(0)  # The node's power goes with this process.
    disk.flush()
