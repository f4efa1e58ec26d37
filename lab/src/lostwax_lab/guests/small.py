"""The small guest: Debian's kernel under systemd-boot, with BusyBox and Dropbear on top."""

import hashlib
import random
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lostwax_lab.guests import bootstrap, disk, modules, programs
from lostwax_lab.guests.commands import run

DISK_BYTES = 256 * disk.MIB
# Incompressible, and never read by the boot. `PAYLOAD.sha256` is in sha256sum's format.
PAYLOAD = "/srv/payload"
PAYLOAD_BYTES = 48 * disk.MIB

_FILES = disk.FILES / "small"
MEMCHECK = _FILES / "memcheck.c"
_PACKAGES = (
    "busybox-static",
    "dropbear-bin",
    "e2fsprogs",
    "fdisk",
    "fio",
    "jq",
    # Packed with zstd. The suite's default kernel uses XZ, which is slow to unpack when emulated.
    "linux-image-6.12-amd64",
    "systemd-boot-efi",
    "util-linux",
)
_PROGRAMS = (
    *("blkdiscard", "blkid", "chattr", "dropbear", "e2fsck", "fio", "fstrim"),
    *("jq", "lsblk", "partx", "resize2fs", "sfdisk"),
)
# fio's engines for network storage and persistent memory, which would double the image.
_UNUSED_BY_FIO = (
    *("libgfapi.so.0", "libnbd.so.0", "librados.so.2", "librbd.so.1"),
    *("libibverbs.so.1", "librdmacm.so.1", "libpmem.so.1", "libpmemblk.so.1"),
)
# The C library opens this one by name, when a thread exits.
_UNWINDER = "libgcc_s.so.1"

_DISK_MODULES = ("ahci", "ata_piix", "nvme", "sd_mod")
_BOOT_MODULES = (*_DISK_MODULES, "virtio_blk", "crc32c_generic", "ext4")
_ROOT_MODULES = (
    *_DISK_MODULES,
    *("8139cp", "e1000", "e1000e", "virtio_net", "virtio_pci"),
    *("cpuid", "msr", "button", "evdev", "efivarfs"),
    *("isofs", "vfat", "nls_ascii", "nls_cp437", "nls_utf8"),
)


def build(image: Path, work: Path) -> None:
    """Write the raw disk to `image`, using the empty folder `work`."""
    Trees.make(work).write(image)


@dataclass(frozen=True)
class Trees:
    """The small guest's files. A variant changes them before they go on a disk."""

    work: Path
    packages: Path
    esp: Path
    root: Path

    @classmethod
    def make(
        cls,
        work: Path,
        more_packages: Iterable[str] = (),
        more_modules: Iterable[str] = (),
        payload_bytes: int = PAYLOAD_BYTES,
    ) -> Self:
        packages = work / "packages"
        bootstrap.extract([*_PACKAGES, *more_packages], packages)
        root = _root(packages, work, [*_ROOT_MODULES, *more_modules])
        _write_payload(root / PAYLOAD.lstrip("/"), payload_bytes)
        return cls(work, packages, _esp(packages, work), root)

    def write(self, image: Path, size: int = DISK_BYTES, sector: int = disk.SECTOR) -> None:
        root = disk.pack(self.root, self.work / "root.tar")
        disk.assemble(image, size, self.esp, [root], self.work, sector)


def _esp(packages: Path, work: Path) -> Path:
    esp = shutil.copytree(_FILES / "esp", work / "esp")
    (esp / "EFI/BOOT").mkdir(parents=True)
    loader = packages / "usr/lib/systemd/boot/efi/systemd-bootx64.efi"
    shutil.copy(loader, esp / "EFI/BOOT/BOOTX64.EFI")
    shutil.copy(next(packages.glob("boot/vmlinuz-*")), esp / "vmlinuz")

    tree = _busybox_system(packages, work, "initramfs", _BOOT_MODULES)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    cpio = (programs.find(packages, "busybox"), "cpio", "-o", "-H", "newc", "-R", "0:0")
    (esp / "initrd").write_bytes(run(*cpio, cwd=tree, stdin=names.encode()))
    return esp


def _root(packages: Path, work: Path, wanted: Iterable[str]) -> Path:
    tree = _busybox_system(packages, work, "root", wanted)
    libraries = tree / "usr/lib" / programs.LIBRARIES
    libraries.mkdir()
    (tree / "lib64").symlink_to(libraries.relative_to(tree))
    programs.leave_out(packages, tree, "fio", _UNUSED_BY_FIO)
    programs.copy_libraries(packages, tree, [_UNWINDER])
    for name in _PROGRAMS:
        programs.copy(packages, tree, name)
    run("gcc", "-static", "-s", "-O2", "-o", tree / "usr/bin/memcheck", MEMCHECK)
    return tree


def _write_payload(path: Path, size: int) -> None:
    path.parent.mkdir()
    source, digest = random.Random(0), hashlib.sha256()
    with path.open("wb") as file:
        for _ in range(size // disk.MIB):
            piece = source.randbytes(disk.MIB)
            digest.update(piece)
            file.write(piece)
    path.with_suffix(".sha256").write_text(f"{digest.hexdigest()}  {PAYLOAD}\n")


def _busybox_system(packages: Path, work: Path, name: str, wanted: Iterable[str]) -> Path:
    """Start a tree from our files of that name, BusyBox and the `wanted` kernel modules."""
    tree = shutil.copytree(_FILES / name, work / name)
    for folder in ("dev", "mnt", "proc", "root", "run", "sys", "tmp", "usr/bin", "usr/lib"):
        (tree / folder).mkdir(parents=True, exist_ok=True)
    for link, target in (("bin", "usr/bin"), ("sbin", "usr/bin"), ("lib", "usr/lib")):
        (tree / link).symlink_to(target)

    busybox = programs.find(packages, "busybox")
    shutil.copy(busybox, tree / "usr/bin")
    for applet in set(run(busybox, "--list").decode().split()) - {"busybox"}:
        (tree / "usr/bin" / applet).symlink_to("busybox")

    kernel = next(packages.glob("**/lib/modules/*/kernel")).parent
    modules.copy(kernel, tree / "usr/lib/modules" / kernel.name, wanted)
    run(busybox, "depmod", "-b", tree, kernel.name)
    return tree
