"""The rules about how the kernel finds its root."""

import re
from collections.abc import Iterable, Iterator

from lostwax_lab.imagecheck import initramfs
from lostwax_lab.imagecheck.disk import Disk, Folder
from lostwax_lab.imagecheck.report import Finding, NotCheckedError

_DRIVERS = {
    "virtio": ("virtio_pci", "virtio_blk"),
    "AHCI": ("ahci", "sd_mod"),
    "NVMe": ("nvme",),
    "IDE": ("ata_piix", "sd_mod"),
}
_DEVICE = r"/dev/(?:(?:[shv]|xv)d[a-z]|nvme\d|mmcblk\d|disk/by-(?:path|id)/)\S*"
_LOADER_SETTINGS = ("/grub/grub.cfg", "/grub2/grub.cfg", "/grub2/grubenv", "/loader/entries/*.conf")


def _newest_kernel(disk: Disk) -> tuple[Folder, str]:
    """That is the one which loaders start by default."""
    for folder in disk.boot_folders:
        versions = [name.removeprefix("vmlinuz-") for name in folder.names("vmlinuz-*")]
        if versions := [version for version in versions if "rescue" not in version]:
            return folder, max(versions, key=lambda it: list(map(int, re.findall(r"\d+", it))))
    raise NotCheckedError("There is no vmlinuz-VERSION in /boot, or at the top of a partition.")


def _modules(paths: Iterable[str]) -> set[str]:
    names = (path.rpartition("/")[2].partition(".ko") for path in paths)
    return {name.replace("-", "_") for name, suffix, _ in names if suffix}


def drivers(disk: Disk) -> Iterator[Finding]:
    folder, version = _newest_kernel(disk)
    present = _modules(disk.root.lines(f"/lib/modules/{version}/modules.builtin"))
    candidates = (f"initrd.img-{version}", f"initramfs-{version}.img", f"initrd-{version}")
    name = next(filter(folder.names().__contains__, candidates), None)
    uses_dracut = bool((disk.root / "etc").names("dracut.conf*"))
    rebuild = "dracut --force --regenerate-all" if uses_dracut else "update-initramfs -u -k all"
    try:
        present |= _modules(initramfs.names(folder.read(name) or b"") if name else ())
    except ValueError as error:
        yield Finding(f"{name} cannot be read: {error}.", f"In the image, run {rebuild}.")
        return
    installed = _modules(
        line.partition(":")[0] for line in disk.root.lines(f"/lib/modules/{version}/modules.dep")
    )
    for controller, needed in _DRIVERS.items():
        if not (missing := [module for module in needed if module not in present]):
            continue
        words = " ".join(missing)
        if not installed.issuperset(missing):
            cure = "Install a generic kernel in place of this one, which has no such module."
        elif uses_dracut:
            cure = (
                f'Put add_drivers+=" {words} " in a file in /etc/dracut.conf.d, and run {rebuild}.'
            )
        else:
            cure = f"Add {words} to /etc/initramfs-tools/modules, one to a line, and run {rebuild}."
        yield Finding(
            f"The initramfs of Linux {version} lacks the driver {words}, so the boot hangs on a "
            f"disk with {controller}.",
            cure,
        )


def fstab(disk: Disk) -> Iterator[Finding]:
    for source, *rest in map(str.split, disk.root.lines("/etc/fstab")):
        options = set(rest[2].split(",")) if len(rest) > 2 else set()
        # Such a line holds up no boot, and cloud images have them for their scratch disks.
        if re.fullmatch(_DEVICE, source) and not options & {"noauto", "nofail"}:
            yield Finding(
                f"/etc/fstab names the device {source}, which has another name on other hardware.",
                f"Write UUID=… in its place, as `blkid {source}` gives it.",
            )


def kernel_root(disk: Disk) -> Iterator[Finding]:
    devices = {
        device
        for folder in disk.boot_folders
        for pattern in _LOADER_SETTINGS
        for path in folder.glob(pattern)
        for line in folder.lines(path)
        for device in re.findall(rf"\broot=({_DEVICE})", line)
    }
    for device in sorted(devices):
        yield Finding(
            f"The boot loader gives the kernel root={device}, which has another name on other "
            "hardware.",
            "Write root=UUID=… in its settings. With GRUB, unset GRUB_DISABLE_LINUX_UUID, and "
            "make its configuration again on the running system.",
        )
