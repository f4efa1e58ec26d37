"""The names in an initramfs: cpio archives in a row, of which the last may be compressed."""

import subprocess
import tempfile
from collections.abc import Iterator
from io import BufferedReader
from typing import IO, cast

from lostwax_lab import host

_MAGICS = (b"070701", b"070702")
_HEADER_BYTES = 110
_SIZE, _NAME_SIZE = slice(54, 62), slice(94, 102)
_LONGEST_NAME = 4096
_PIECE = 1 << 20
_UNPACKERS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"\x5d\x00\x00": "lzma",
    b"\x02\x21\x4c\x18": "lz4",
    b"BZh": "bzip2",
    b"\x89LZO": "lzop",
}


def names(content: bytes) -> list[str]:
    """Raises ValueError if it is damaged."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        found = list(_plain_archives(file))
        rest = content[file.tell() :]
    if not rest:
        return found
    program = next((name for magic, name in _UNPACKERS.items() if rest.startswith(magic)), None)
    if not program:
        raise ValueError("it is no cpio archive, compressed or not")
    with tempfile.TemporaryFile() as file:
        file.write(rest)
        file.seek(0)
        command = [host.program(program), "-dc"]
        with subprocess.Popen(
            command, stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as unpacker:
            assert unpacker.stdout
            unpacked = list(_plain_archives(unpacker.stdout))
    if not unpacked:
        raise ValueError(f"{program} cannot unpack it")
    return found + unpacked


def _plain_archives(stream: IO[bytes]) -> Iterator[str]:
    """Stops before the first byte that is neither padding nor an archive's."""
    while first := cast(BufferedReader, stream).peek(1)[:1]:
        if first == b"\0":
            stream.read(1)
        elif first == b"0":
            yield from _archive(stream)
        else:
            return


def _archive(stream: IO[bytes]) -> Iterator[str]:
    while True:
        header = stream.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not header.startswith(_MAGICS):
            raise ValueError("it is cut off")
        size, name_size = int(header[_SIZE], 16), int(header[_NAME_SIZE], 16)
        if not 0 < name_size <= _LONGEST_NAME:
            raise ValueError("it is damaged")
        name = stream.read(name_size + -(_HEADER_BYTES + name_size) % 4).rstrip(b"\0")
        if name == b"TRAILER!!!":
            return
        yield name.decode(errors="replace")
        left = size + -size % 4
        while left > 0 and (piece := stream.read(min(left, _PIECE))):
            left -= len(piece)
