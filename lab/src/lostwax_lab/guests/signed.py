"""The stock guest with the boot loaders that Debian installs for Secure Boot."""

from pathlib import Path

from lostwax_lab.guests import bootstrap, disk
from lostwax_lab.guests.commands import run

_PACKAGES = ("grub-efi-amd64-signed", "shim-signed")
# As `grub-install --force-extra-removable` leaves it. On a machine with no boot entry, the first
# shim runs the fallback program, which makes an entry from the CSV file and starts the second.
_ESP = {
    "EFI/BOOT/BOOTX64.EFI": "usr/lib/shim/shimx64.efi.signed",
    "EFI/BOOT/fbx64.efi": "usr/lib/shim/fbx64.efi.signed",
    "EFI/debian/BOOTX64.CSV": "usr/lib/shim/BOOTX64.CSV",
    "EFI/debian/shimx64.efi": "usr/lib/shim/shimx64.efi.signed",
    "EFI/debian/mmx64.efi": "usr/lib/shim/mmx64.efi.signed",
    "EFI/debian/grubx64.efi": "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed",
}


def build(debian: Path, image: Path, work: Path) -> None:
    """Write to `image` a copy of the raw disk `debian`, whose kernel is signed already."""
    packages = work / "packages"
    bootstrap.extract(_PACKAGES, packages)
    run("cp", "--sparse=always", debian, image)
    for place, source in _ESP.items():
        run("mcopy", "-o", "-i", f"{image}@@{disk.ESP_START}", packages / source, f"::/{place}")
