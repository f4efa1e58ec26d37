"""The stock guest: a Debian cloud image with its own GRUB, kernel, initramfs and cloud-init.

All that is added to Debian's packages is configuration.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from lostwax_lab.guests import bootstrap, disk

DISK_BYTES = 2048 * disk.MIB

_FILES = disk.FILES / "debian"
_PACKAGES = (
    "cloud-guest-utils",
    "cloud-init",
    "dbus",
    "e2fsprogs",
    "gdisk",
    "grub-efi-amd64",
    "ifupdown",
    "iproute2",
    "linux-image-amd64",
    "openssh-server",
    "sudo",
    "systemd-sysv",
    "udev",
    "zstd",
)
_HOOKS = (
    "download /usr/lib/grub/x86_64-efi/monolithic/grubx64.efi grubx64.efi",
    # Each instance makes its own identity, and inherits nothing from the machine that built it.
    'rm "$1"/etc/ssh/ssh_host_*',
    'truncate --size=0 "$1/etc/resolv.conf"',
    'mkdir -p "$1/boot/efi"',
    # The lab has no route out.
    'chroot "$1" systemctl mask apt-daily.timer apt-daily-upgrade.timer',
)


def build(image: Path, work: Path, more: Iterable[str] = ()) -> None:
    """Write the raw disk to `image`, with `more` packages, using the empty folder `work`."""
    system = work / "system.tar"
    bootstrap.install((*_PACKAGES, *more), system, _HOOKS)
    settings = disk.pack(_FILES / "root", work / "settings.tar")

    esp = shutil.copytree(_FILES / "esp", work / "esp")
    (esp / "EFI/BOOT").mkdir()
    shutil.copy(work / "grubx64.efi", esp / "EFI/BOOT/BOOTX64.EFI")
    disk.assemble(image, DISK_BYTES, esp, [system, settings], work)
