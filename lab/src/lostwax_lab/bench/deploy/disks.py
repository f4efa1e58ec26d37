"""Makes the images of the deploy benchmark: a guest with more data, in the peer's two formats."""

import os
import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from lostwax_lab.guests import disk
from lostwax_lab.guests.commands import run

FORMATS = ("zstd.qcow2", "raw")

_BLOCK = 4096
_FILE_BYTES = 256 * disk.MIB


def build(guest: Path, more_bytes: int, image: Path, work: Path) -> None:
    """Write each of `FORMATS` beside `image`, which is the raw one."""
    run("cp", "--sparse=always", guest, image)
    if more_bytes:
        root = f"{image}?offset={disk.ROOT_START}"
        _grow(image, root, image.stat().st_size + more_bytes)
        _add_files(root, filler(guest), more_bytes, work)
        run("e2fsck", "-f", "-n", root)
    packing = ("-c", "-O", "qcow2", "-o", "compression_type=zstd")
    run("qemu-img", "convert", "-f", "raw", *packing, image, image.with_suffix(f".{FORMATS[0]}"))


def filler(guest: Path) -> Iterator[bytes]:
    """The guest's own blocks without end, each round with the byte values shuffled anew.

    They compress as a system's programs and text do, and yet no store can share one round's.
    """
    for round_number in count():
        values = bytes([0, *random.Random(round_number).sample(range(1, 256), 255)])
        with guest.open("rb") as file:
            while block := file.read(_BLOCK):
                if block != bytes(_BLOCK):
                    yield block.translate(values)


def _grow(image: Path, root: str, size: int) -> None:
    root_bytes = size - disk.ROOT_START - disk.MIB
    os.truncate(image, size)
    run("resize2fs", "-f", root, f"{root_bytes // 1024}K")
    # resize2fs cuts the file to the file system's size, as if that began at its start.
    os.truncate(image, size)
    run("sgdisk", "--move-second-header", image)
    run("sfdisk", "-N", "2", image, stdin=f",{root_bytes // disk.SECTOR}\n".encode())


def _add_files(root: str, blocks: Iterator[bytes], total: int, work: Path) -> None:
    piece = work / "piece"
    for number, start in enumerate(range(0, total, _FILE_BYTES)):
        with piece.open("wb") as file:
            file.writelines(next(blocks) for _ in range(min(_FILE_BYTES, total - start) // _BLOCK))
        run("debugfs", "-w", "-R", f"write {piece.name} /data-{number}", root, cwd=work)
