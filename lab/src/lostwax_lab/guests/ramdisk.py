"""Ironic's own agent in a ramdisk, of the kind that ironic-python-agent-builder makes for Debian.

A whole system runs from memory: the stock kernel with all its modules, systemd, udev, sshd and the
disk tools. Like the builder's, it is a gzipped cpio archive without documentation or locales.
"""

import shutil
import sys
from pathlib import Path

from lostwax_lab import network
from lostwax_lab.guests import bootstrap, disk
from lostwax_lab.guests.commands import run

FILES = disk.FILES / "agent"
FORMATS = ("ramdisk", "kernel", "esp", "iso")
CONSOLE = "console=ttyS0 quiet"
GRUB_CONFIG = "EFI/debian/grub.cfg"
"""Where Debian's signed GRUB looks on a CD, and so Ironic's `grub_config_path`."""

_SYSTEM = (
    *("ca-certificates", "chrony", "curl", "dbus", "iproute2", "iptables", "kmod", "netbase"),
    *("openssh-server", "procps", "psmisc", "python3-venv", "sudo", "systemd-sysv", "udev"),
    # The kernel's package insists on a maker of initramfs files, and this is the quickest.
    *("firmware-linux-free", "linux-image-amd64", "tiny-initramfs"),
)
_TOOLS = (
    *("bsdextrautils", "dmidecode", "dosfstools", "e2fsprogs", "efibootmgr", "efivar", "fdisk"),
    *("file", "gdisk", "genisoimage", "hdparm", "ipmitool", "lshw", "mdadm", "nvme-cli"),
    *("open-iscsi", "parted", "pciutils", "qemu-utils", "smartmontools", "util-linux-extra"),
)
_LOADERS = ("grub-efi-amd64-signed", "shim-signed")
_VENV = "/opt/ironic-python-agent"
_HOOKS = (
    "tar-in settings.tar /",
    "copy-in wheels /tmp",
    f'chroot "$1" python3 -m venv {_VENV}',
    # pip compiles the bytecode, which the agent would otherwise do at every boot.
    f"chroot \"$1\" sh -c '{_VENV}/bin/pip --isolated install --no-index /tmp/wheels/*.whl'",
    'rm -r "$1/tmp/wheels" "$1"/etc/ssh/ssh_host_*',
    'truncate --size=0 "$1/etc/resolv.conf"',
    'mkdir -m 700 "$1/etc/ipa-rescue-config"',
    'ln -s sbin/init "$1/init"',
    'chroot "$1" systemctl enable ironic-python-agent rescue-user.path systemd-networkd',
    # The lab has no route out.
    'chroot "$1" systemctl mask apt-daily.timer apt-daily-upgrade.timer chrony.service',
)
_LEFT_OUT = ("boot", "usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")

# Unpacking and cpio share one fakeroot session, which remembers owners and device nodes.
_PACK = """
system=$1 kernel=$2 ramdisk=$3
shift 3
tar --extract --numeric-owner --file "$system"
cp boot/vmlinuz-* "$kernel"
rm -r "$@"
find . | cpio --quiet --create --format=newc | pigz > "$ramdisk"
"""
_ESP_KIB = 8192


def build(image: Path, work: Path) -> None:
    """Write a file for each of `FORMATS` beside `image`, using the empty folder `work`."""
    ramdisk, kernel, esp, iso = (image.with_suffix(f".{kind}") for kind in FORMATS)
    _download_wheels(work / "wheels")
    disk.pack(FILES / "root", work / "settings.tar")
    system, tree = work / "system.tar", work / "unpacked"
    bootstrap.install((*_SYSTEM, *_TOOLS), system, _HOOKS)
    tree.mkdir()
    tree.chmod(0o755)
    pack = ("bash", "-eo", "pipefail", "-c", _PACK, "pack", system, kernel, ramdisk, *_LEFT_OUT)
    run("fakeroot", *pack, cwd=tree)
    _write_esp(esp, work)
    _write_iso(iso, {"vmlinuz": kernel, "initrd": ramdisk, "esp.img": esp}, work)


def _download_wheels(folder: Path) -> None:
    """For the ramdisk's Python and C library, whatever this machine has."""
    platforms = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37)))
    run(
        *(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"),
        *(f"--platform={platform}_x86_64" for platform in platforms),
        *("--python-version=3.11", "--dest", folder, "--requirement", FILES / "requirements.lock"),
    )


def _write_esp(esp: Path, work: Path) -> None:
    """What Ironic calls the `bootloader`: shim and GRUB, which also start under Secure Boot."""
    packages, boot = work / "loaders", work / "EFI/BOOT"
    bootstrap.extract(_LOADERS, packages)
    boot.mkdir(parents=True)
    shutil.copy(packages / "usr/lib/shim/shimx64.efi.signed", boot / "BOOTX64.EFI")
    shutil.copy(
        packages / "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed", boot / "grubx64.efi"
    )
    run("mkfs.fat", "-C", esp, str(_ESP_KIB))
    run("mcopy", "-s", "-i", esp, boot.parent, "::")


def _write_iso(iso: Path, files: dict[str, Path], work: Path) -> None:
    """A `deploy_iso`. Ironic cannot add to one, so it names the lab's Ironic itself."""
    api = f"http://{network.MANAGEMENT.rack_address}:{network.IRONIC_PORT}"
    config = work / "grub.cfg"
    config.write_text(f"linux /vmlinuz {CONSOLE} ipa-api-url={api}\ninitrd /initrd\nboot\n")
    run(
        *("xorriso", "-as", "mkisofs", "-r", "-e", "esp.img", "-no-emul-boot", "-o", iso),
        "-graft-points",
        *(f"{name}={path.name}" for name, path in {**files, GRUB_CONFIG: config}.items()),
        cwd=work,
    )
