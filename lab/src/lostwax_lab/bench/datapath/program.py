"""`datapath.efi`, mapped into this process, where the machine code for UEFI runs natively."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

from lostwax_lab.errors import HostError

CHUNK_BYTES = 64 << 10

_ADDRESS_64 = 10
_Fail = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


class Job(IntEnum):
    CIPHER = 0
    UNICAST = 1
    MULTICAST = 2
    MIGRATION = 3


class Unit(IntEnum):
    SCALAR = 0
    SSE41 = 1
    AVX2 = 2


class _Order(ctypes.Structure):
    """As in hypervisor/thin/datapath/main.rs."""

    _fields_ = (
        ("clock_gettime", ctypes.c_void_p),
        ("fail", _Fail),
        ("chunks", ctypes.c_char_p),
        ("count", ctypes.c_size_t),
        ("job", ctypes.c_size_t),
        ("bytes", ctypes.c_size_t),
        ("unit", ctypes.c_size_t),
    )


def _fail(text: int, length: int) -> None:
    """The program has panicked, and no exception can pass through it."""
    os.write(2, b"Error: datapath.efi " + ctypes.string_at(text, length) + b"\n")
    os._exit(1)


class Program:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise HostError(f"{path} is missing. Run: make build")
        self._image, entry = _load(path.read_bytes())
        self._entry = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.POINTER(_Order))(entry)
        self._clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p)
        self._fail = _Fail(_fail)

    def seconds(self, job: Job, unit: Unit, size: int, data: bytes) -> float:
        """The CPU time of one pass, or 0 if the CPU lacks the unit.

        `size` is the MTU, or for the cipher alone a message's length.
        """
        order = _Order(self._clock, self._fail, data, len(data) // CHUNK_BYTES, job, size, unit)
        return int(self._entry(order)) / 1e9


def _load(file: bytes) -> tuple[mmap.mmap, int]:
    """Map and relocate a PE32+ image that imports nothing. Returns it, and its entry's address."""
    (signature,) = struct.unpack_from("<I", file, 0x3C)
    sections, header_bytes = struct.unpack_from("<6xH12xH", file, signature)
    header = signature + 24
    entry, linked_at, size = struct.unpack_from("<16xI4xQ24xI", file, header)
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    image = mmap.mmap(-1, size, mmap.MAP_PRIVATE, everything)
    base = ctypes.addressof(ctypes.c_char.from_buffer(image))
    for section in range(sections):
        place, length, start = struct.unpack_from(
            "<12xIII", file, header + header_bytes + 40 * section
        )
        image[place : place + length] = file[start : start + length]
    table, table_bytes = struct.unpack_from("<II", file, header + 152)
    for place in _addresses(image[table : table + table_bytes]):
        (address,) = struct.unpack_from("<Q", image, place)
        struct.pack_into("<Q", image, place, address - linked_at + base)
    return image, base + entry


def _addresses(table: bytes) -> Iterator[int]:
    """Where the image holds its own, by its table of base relocations."""
    while table:
        page, length = struct.unpack_from("<II", table)
        for (entry,) in struct.iter_unpack("<H", table[8:length]):
            if entry >> 12 == _ADDRESS_64:
                yield page + (entry & 0xFFF)
        table = table[length:]
