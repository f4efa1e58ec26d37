"""Debian's iPXE. It is only unpacked: installing it would add an entry to the host's boot menu."""

import shutil
import tempfile
from pathlib import Path

from lostwax_lab import paths
from lostwax_lab.guests import bootstrap

WITH_DRIVERS = "ipxe.efi"
ON_FIRMWARE_DRIVER = "snponly.efi"
"""The one that Ironic chains to by default."""


def ensure(name: str = ON_FIRMWARE_DRIVER) -> Path:
    """The first call needs Debian's mirror, so make it before entering a lab."""
    program = paths.build_dir() / "guests" / name
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as work:
            tree = Path(work) / "tree"
            bootstrap.extract(["ipxe"], tree)
            for source in (f"boot/{WITH_DRIVERS}", f"usr/lib/ipxe/{ON_FIRMWARE_DRIVER}"):
                shutil.move(tree / source, program.parent / Path(source).name)
    return program
