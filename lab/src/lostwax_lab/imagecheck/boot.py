"""The rules about what the firmware starts."""

import struct
from collections.abc import Iterator

from lostwax_lab.imagecheck.disk import Disk, Folder
from lostwax_lab.imagecheck.report import Finding, NotCheckedError

_LOADER = "/EFI/BOOT/BOOTX64.EFI"
_SHOWN = _LOADER.replace("/", "\\")
_INSTALL = "grub-install --target=x86_64-efi --removable, or on RHEL dnf reinstall shim-x64"

# PE Format, sections 3.2 to 3.4.
_HEADER_POINTER = 0x3C
_X86_64_SIGNATURE = b"PE\0\0\x64\x86"
_CERTIFICATE_SIZE = 24 + 148


def esp(disk: Disk) -> Iterator[Finding]:
    cure = "Install the system in UEFI mode, on a GPT with a FAT partition of the type EF00."
    if not disk.sector_bytes:
        yield Finding("The disk has no GPT, and so no EFI system partition (ESP).", cure)
    elif not disk.esp:
        yield Finding("The disk has no EFI system partition (ESP).", cure)


def _esp(disk: Disk) -> Folder:
    if not disk.esp:
        raise NotCheckedError("There is no ESP.")
    return disk.esp


def _signature_bytes(program: bytes) -> int | None:
    """None if it is no program for x86-64."""
    try:
        (header,) = struct.unpack_from("<I", program, _HEADER_POINTER)
        (size,) = struct.unpack_from("<I", program, header + _CERTIFICATE_SIZE)
    except struct.error:
        return None
    is_sound = program.startswith(b"MZ") and program.startswith(_X86_64_SIGNATURE, header)
    return size if is_sound else None


def fallback_loader(disk: Disk) -> Iterator[Finding]:
    loader = _esp(disk).read(_LOADER)
    beside = {name.lower() for name in (_esp(disk) / "EFI/BOOT").names()}
    if loader is None:
        yield Finding(
            f"The ESP has no fallback loader at {_SHOWN}. A new machine has no boot entry, "
            "and looks only there.",
            f"In the image, run {_INSTALL}.",
        )
    elif _signature_bytes(loader) is None:
        yield Finding(f"{_SHOWN} is no UEFI program for x86-64.", f"In the image, run {_INSTALL}.")
    elif b"\nshim," in loader and not beside & {"grubx64.efi", "fbx64.efi"}:
        yield Finding(
            f"{_SHOWN} is a shim with nothing beside it to start.",
            "Copy the distribution's grubx64.efi into the same folder.",
        )


def signed_loader(disk: Disk) -> Iterator[Finding]:
    size = _signature_bytes(_esp(disk).read(_LOADER) or b"")
    if size is None:
        raise NotCheckedError("There is no loader.")
    if not size:
        yield Finding(
            f"{_SHOWN} is not signed, so a machine with Secure Boot refuses it.",
            "Install shim-signed (on RHEL shim-x64), and the loader again.",
        )
