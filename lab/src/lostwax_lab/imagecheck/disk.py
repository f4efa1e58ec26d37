"""An image's files, read by GRUB's drivers in user space: ext4, XFS, Btrfs and FAT, also on LVM."""

import fnmatch
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.errors import HostError, LabError
from lostwax_lab.imagecheck.report import NotCheckedError

_ESP_TYPE = "C12A7328-F81F-11D2-BA4B-00A0C93EC93B"
_GPT_SIGNATURE = b"EFI PART"
_PACKED = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2"}
_WHOLE_VMDKS = (None, "monolithicSparse", "streamOptimized")
_SUBVOLUMES = ("", "/root", "/@", "/@rootfs")
_READ_TIMEOUT = 120


def _grub(raw: Path, *arguments: str) -> bytes | None:
    command = [host.program("grub-fstest", "grub-common"), str(raw), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_READ_TIMEOUT, check=False)
    except subprocess.TimeoutExpired:
        raise LabError(f"Reading {arguments[-1]} does not end. Check its file system.") from None
    return None if done.returncode else done.stdout


@dataclass(frozen=True)
class Folder:
    raw: Path
    place: str
    """In GRUB's form, such as `(loop0,gpt2)/boot`."""

    def __truediv__(self, path: str) -> "Folder":
        return Folder(self.raw, f"{self.place}/{path.strip('/')}")

    def read(self, path: str) -> bytes | None:
        return _grub(self.raw, "cat", (self / path).place)

    def lines(self, path: str) -> list[str]:
        """Those of a text file that are neither blank nor a comment."""
        text = (self.read(path) or b"").decode("utf-8-sig", errors="replace")
        return [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]

    def names(self, pattern: str = "*") -> list[str]:
        """Those of folders end in a slash."""
        listed = _grub(self.raw, "ls", f"{self.place}/") or b""
        return sorted(fnmatch.filter(listed.decode(errors="replace").split(), pattern))

    def glob(self, pattern: str) -> list[str]:
        """The paths of the files that match, if only the last part has wildcards."""
        parent, _, name = pattern.rpartition("/")
        return [f"{parent}/{each}" for each in (self / parent).names(name) if each[-1] != "/"]


class Disk:
    def __init__(self, raw: Path) -> None:
        self._raw = raw

    @cached_property
    def sector_bytes(self) -> int | None:
        """That of its GPT, if it has one."""
        with self._raw.open("rb") as file:
            start = file.read(8192)
        return next((size for size in (512, 4096) if start.startswith(_GPT_SIGNATURE, size)), None)

    @cached_property
    def esp(self) -> Folder | None:
        if self.sector_bytes == 4096:
            raise NotCheckedError("The check cannot read a disk with 4096-byte sectors.")
        try:
            table = json.loads(host.run("sfdisk", "--json", self._raw))["partitiontable"]
        except (HostError, ValueError):
            return None
        for partition in table.get("partitions", []):
            if partition["type"] == _ESP_TYPE:
                number = partition["node"].removeprefix(str(self._raw)).lstrip("p")
                return Folder(self._raw, f"(loop0,gpt{number})")
        return None

    @cached_property
    def volumes(self) -> list[Folder]:
        listed = (_grub(self._raw, "ls") or b"").decode(errors="replace")
        return [Folder(self._raw, each) for each in re.findall(r"\((?:loop0|lvm/)[^)]*\)", listed)]

    @cached_property
    def _root(self) -> Folder | None:
        tops = (Folder(self._raw, v.place + top) for top in _SUBVOLUMES for v in self.volumes)
        return next((top for top in tops if top.read("/etc/passwd") is not None), None)

    @property
    def has_root(self) -> bool:
        return self._root is not None

    @property
    def root(self) -> Folder:
        if not self._root:
            raise NotCheckedError("No partition holds a Linux root that the check can read.")
        return self._root

    @cached_property
    def boot_folders(self) -> list[Folder]:
        """Where kernels and their loader's settings may be."""
        return [self.root / "boot", *self.volumes]


@contextmanager
def opened(image: Path) -> Iterator[Disk]:
    """Any other format is first made a sparse raw file."""
    image = image.resolve()
    image_format = format_of(image)
    if image_format == "raw":
        yield Disk(image)
        return
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        raw = Path(folder) / "disk.raw"
        host.run("qemu-img", "convert", "-f", image_format, "-O", "raw", image, raw)
        yield Disk(raw)


def format_of(image: Path) -> str:
    """In qemu-img's words. It refuses a file that is not a whole disk by itself."""
    if not image.is_file():
        raise LabError(f"{image} is not a file. Save the image as a plain file first.")
    with image.open("rb") as file:
        start = file.read(8)
    if not start:
        raise LabError(f"{image} is empty. Give a raw or qcow2 disk image.")
    for magic, program in _PACKED.items():
        if start.startswith(magic):
            raise LabError(f"{image} is compressed. Unpack it first: {program} -dk FILE")
    try:
        facts = json.loads(host.run("qemu-img", "info", "--output=json", image.resolve()))
    except HostError as error:
        raise LabError(f"Cannot read {image} as a disk image: {error}") from error
    details = facts.get("format-specific", {}).get("data", {})
    refers = "backing-filename" in facts or "data-file" in details
    if refers or details.get("create-type") not in _WHOLE_VMDKS:
        raise LabError(f"{image} refers to other files. Make it one: qemu-img convert -O qcow2")
    return str(facts["format"])
