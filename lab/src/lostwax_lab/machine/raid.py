"""RAID volumes, as the node sees them: one empty disk in place of several drives.

The disk takes the port, the serial number and the file of the volume's first drive. Nothing is
striped or mirrored, since no emulated drive ever fails.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from lostwax_lab.errors import LabError
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.machine.spec import ROOT, Drive, NodeSpec


@dataclass(frozen=True)
class Level:
    needs: str
    fits: Callable[[int], bool]
    data_drives: Callable[[int], int]


LEVELS = {
    "RAID0": Level("a drive", lambda n: n >= 1, lambda n: n),
    "RAID1": Level("2 drives", lambda n: n == 2, lambda n: 1),
    "RAID5": Level("3 drives or more", lambda n: n >= 3, lambda n: n - 1),
    "RAID6": Level("4 drives or more", lambda n: n >= 4, lambda n: n - 2),
    "RAID10": Level("2 pairs or more", lambda n: n >= 4 and n % 2 == 0, lambda n: n // 2),
}


@dataclass(frozen=True)
class Volume:
    name: str
    level: str
    size: int
    drives: list[str]
    """The root drive, if it is one of them, is first: the node then boots from the volume."""

    @property
    def id(self) -> str:
        return self.drives[0]


def plan(
    name: str, level: str, size: int | None, drives: list[Drive], others: list[Volume]
) -> Volume:
    """A volume that fits beside the `others`. Without a size, it is as large as can be."""
    if level not in LEVELS:
        raise LabError(f"The controller has no level {level!r}. It has: {', '.join(LEVELS)}.")
    names = sorted({drive.name for drive in drives}, key=lambda name: (name != ROOT, name))
    if not LEVELS[level].fits(len(names)):
        raise LabError(f"{level} needs {LEVELS[level].needs}, not {len(names)}.")
    for other in others:
        if shared := set(names) & set(other.drives):
            raise LabError(f"Drive {min(shared)} is in a volume already. Delete that one first.")
    room = min(drive.disk.size for drive in drives) * LEVELS[level].data_drives(len(names))
    if size is not None and not MIB <= size <= room:
        raise LabError(f"{level} on these drives holds {MIB} to {room} bytes, not {size}.")
    return Volume(name, level, (size or room) // MIB * MIB, names)


def load(spec: NodeSpec) -> list[Volume]:
    saved = json.loads(spec.raid_volumes.read_text()) if spec.raid_volumes.exists() else []
    return [Volume(**volume) for volume in saved]


def attached_drives(spec: NodeSpec) -> list[Drive]:
    """Those whose place holds a disk."""
    hidden = {name for volume in load(spec) for name in volume.drives[1:]}
    return [drive for drive in spec.drives if drive.name not in hidden]


def create(spec: NodeSpec, volume: Volume) -> None:
    files = {drive.name: drive.file for drive in spec.drives}
    _erase(files[volume.id], volume.size)
    _save(spec, [*load(spec), volume])


def delete(spec: NodeSpec, volume: Volume) -> None:
    for drive in spec.drives:
        if drive.name in volume.drives:
            _erase(drive.file, drive.disk.size)
    _save(spec, [other for other in load(spec) if other != volume])


def _erase(path: Path, size: int) -> None:
    with path.open("wb") as file:
        file.truncate(size)


def _save(spec: NodeSpec, volumes: list[Volume]) -> None:
    spec.raid_volumes.write_text(json.dumps([asdict(volume) for volume in volumes]))
