"""What the deploy benchmark deploys, and to what node."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from lostwax_lab import guests
from lostwax_lab.bench.deploy import disks
from lostwax_lab.guests import catalog, ironic_agent
from lostwax_lab.image import Image
from lostwax_lab.machine.hardware import GIB, MIB, Hardware

SIZES = {"small": ("debian", 0), "large": ("debian", 8 * GIB)}
"""Each size's guest, and the bytes that are added to it."""
QUICK_SIZES = {"small": ("small", 64 * MIB)}

_SPARE_BYTES = 256 * MIB
_LEAST_DISK_BYTES = 4 * GIB
"""The agent passes over a smaller disk."""


@dataclass(frozen=True)
class Workload:
    image: Image
    """The compressed qcow2 file, which is also what Lostwax imports."""
    raw: Path

    @classmethod
    def build(cls, guest: str, more_bytes: int) -> Self:
        """From the cache, if it is there. Building needs the network: call this outside any lab."""
        base = Image.guest(guest)
        recipe = catalog.Recipe(
            partial(disks.build, base.path.with_suffix(".raw"), more_bytes),
            (Path(disks.__file__), guests.ensure(guest).with_suffix(".recipe")),
            disks.FORMATS,
        )
        name = f"{guest}-plus-{more_bytes // MIB}m"
        packed = catalog.cached(name, recipe)
        return cls(Image.read(packed, base.user), packed.with_name(f"{name}.raw"))

    @property
    def files(self) -> dict[str, Path]:
        """By format."""
        return {"qcow2": self.image.path, "raw": self.raw}

    @property
    def hardware(self) -> Hardware:
        """The agent keeps a qcow2 file in its root, which may take up half of the memory."""
        file_gib = -(-(self.image.path.stat().st_size + _SPARE_BYTES) // GIB)
        return Hardware(
            memory_mib=ironic_agent.MEMORY_MIB + 2 * file_gib * GIB // MIB,
            disk_bytes=max(self.image.roomy_disk_bytes, _LEAST_DISK_BYTES),
        )

    @property
    def facts(self) -> dict[str, int]:
        return {
            "raw_mib": self.image.virtual_bytes // MIB,
            "qcow2_mib": self.image.path.stat().st_size // MIB,
            "node_memory_mib": self.hardware.memory_mib,
        }
