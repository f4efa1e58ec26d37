"""The small guest: Debian's kernel under systemd-boot, with BusyBox and Dropbear on top."""

import hashlib
import random
import shutil
from collections.abc import Iterable
from pathlib import Path

from lostwax_lab.guests import bootstrap, disk, modules
from lostwax_lab.guests.commands import run

DISK_BYTES = 256 * disk.MIB
# Incompressible, and never read by the boot. `PAYLOAD.sha256` is in sha256sum's format.
PAYLOAD = "/srv/payload"
PAYLOAD_BYTES = 48 * disk.MIB

_FILES = disk.FILES / "small"
_PACKAGES = (
    "busybox-static",
    "dropbear-bin",
    "e2fsprogs",
    "fdisk",
    "jq",
    # Packed with zstd. The suite's default kernel uses XZ, which is slow to unpack when emulated.
    "linux-image-6.12-amd64",
    "systemd-boot-efi",
    "util-linux",
)
_PROGRAMS = ("blkid", "dropbear", "e2fsck", "jq", "lsblk", "partx", "resize2fs", "sfdisk")
_BOOT_MODULES = ("ahci", "ata_piix", "nvme", "virtio_blk", "sd_mod", "crc32c_generic", "ext4")
_ROOT_MODULES = (
    *("e1000", "e1000e", "virtio_net", "virtio_pci"),
    *("cpuid", "msr", "button", "evdev"),
    *("isofs", "vfat", "nls_ascii", "nls_cp437", "nls_utf8"),
)
_LIBRARIES = "x86_64-linux-gnu"


def build(image: Path, work: Path) -> None:
    """Write the raw disk to `image`, using the empty folder `work`."""
    packages = work / "packages"
    bootstrap.extract(_PACKAGES, packages)
    esp = _esp(packages, work)
    root = disk.pack(_root(packages, work), work / "root.tar")
    disk.assemble(image, DISK_BYTES, esp, [root], work)


def _esp(packages: Path, work: Path) -> Path:
    esp = shutil.copytree(_FILES / "esp", work / "esp")
    (esp / "EFI/BOOT").mkdir(parents=True)
    loader = packages / "usr/lib/systemd/boot/efi/systemd-bootx64.efi"
    shutil.copy(loader, esp / "EFI/BOOT/BOOTX64.EFI")
    shutil.copy(next(packages.glob("boot/vmlinuz-*")), esp / "vmlinuz")

    tree = _busybox_system(packages, work, "initramfs", _BOOT_MODULES)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    cpio = (_program(packages, "busybox"), "cpio", "-o", "-H", "newc", "-R", "0:0")
    (esp / "initrd").write_bytes(run(*cpio, cwd=tree, stdin=names.encode()))
    return esp


def _root(packages: Path, work: Path) -> Path:
    tree = _busybox_system(packages, work, "root", _ROOT_MODULES)
    for name in _PROGRAMS:
        shutil.copy(_program(packages, name), tree / "usr/bin")
    libraries = tree / "usr/lib" / _LIBRARIES
    libraries.mkdir()
    for folder in ("lib", "usr/lib"):
        for library in (packages / folder / _LIBRARIES).glob("*.so*"):
            shutil.copy(library, libraries, follow_symlinks=False)
    (tree / "lib64").symlink_to(libraries.relative_to(tree))

    payload = tree / PAYLOAD.lstrip("/")
    payload.parent.mkdir()
    content = random.Random(0).randbytes(PAYLOAD_BYTES)
    payload.write_bytes(content)
    payload.with_suffix(".sha256").write_text(f"{hashlib.sha256(content).hexdigest()}  {PAYLOAD}\n")
    return tree


def _busybox_system(packages: Path, work: Path, name: str, wanted: Iterable[str]) -> Path:
    """Start a tree from our files of that name, BusyBox and the `wanted` kernel modules."""
    tree = shutil.copytree(_FILES / name, work / name)
    for folder in ("dev", "mnt", "proc", "root", "run", "sys", "tmp", "usr/bin", "usr/lib"):
        (tree / folder).mkdir(parents=True, exist_ok=True)
    for link, target in (("bin", "usr/bin"), ("sbin", "usr/bin"), ("lib", "usr/lib")):
        (tree / link).symlink_to(target)

    busybox = _program(packages, "busybox")
    shutil.copy(busybox, tree / "usr/bin")
    for applet in set(run(busybox, "--list").decode().split()) - {"busybox", *_PROGRAMS}:
        (tree / "usr/bin" / applet).symlink_to("busybox")

    kernel = next(packages.glob("**/lib/modules/*/kernel")).parent
    modules.copy(kernel, tree / "usr/lib/modules" / kernel.name, wanted)
    run(busybox, "depmod", "-b", tree, kernel.name)
    return tree


def _program(packages: Path, name: str) -> Path:
    return next(packages.glob(f"**/*bin/{name}"))
