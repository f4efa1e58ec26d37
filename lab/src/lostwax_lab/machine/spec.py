"""What a node is made of, and where its files are."""

import json
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from lostwax_lab.paths import StateDir

MIB = 1 << 20
GIB = 1 << 30

EPYC = "EPYC,+svm,+npt"


@dataclass(frozen=True)
class Hardware:
    """Models go by QEMU's names, except `ahci`, which is the chipset's own controller."""

    cpus: int = 2
    cpu_model: str = EPYC
    memory_mib: int = 1024
    controller: str = "ahci"
    disk_bytes: int = 4 * GIB
    nic: str = "e1000e"


@dataclass(frozen=True)
class NodeSpec:
    folder: Path
    slot: int
    hardware: Hardware

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def uuid(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"lostwax-lab/{self.slot}/{self.name}"))

    @property
    def disk_serial(self) -> str:
        return f"LWX{self.slot:05}"

    @property
    def disk(self) -> Path:
        return self.folder / "disk.raw"

    @property
    def firmware_vars(self) -> Path:
        return self.folder / "vars.fd"

    @property
    def console_log(self) -> Path:
        return self.folder / "console.log"

    @property
    def emulator_log(self) -> Path:
        return self.folder / "qemu.log"

    @property
    def power_on_stamp(self) -> Path:
        """Holds the monotonic clock's reading at the latest power-on."""
        return self.folder / "powered-on"

    def socket(self, purpose: str) -> str:
        """An abstract address: private to the lab's network, and free of any limit on paths."""
        return f"\0lostwax-lab/{self.slot}/{purpose}"

    def save(self) -> None:
        draft = self.folder / "node.json.new"
        draft.write_text(json.dumps({"slot": self.slot, "hardware": asdict(self.hardware)}))
        draft.replace(self.folder / "node.json")

    def retire(self) -> None:
        """Take the node out of the rack. Only its logs stay."""
        for path in (self.folder / "node.json", self.disk, self.firmware_vars):
            path.unlink(missing_ok=True)

    @classmethod
    def load_all(cls, state: StateDir) -> list[Self]:
        specs = []
        for path in state.nodes.glob("*/node.json"):
            try:
                saved = json.loads(path.read_text())
            except FileNotFoundError:
                continue  # Retired since the listing.
            specs.append(cls(path.parent, saved["slot"], Hardware(**saved["hardware"])))
        return sorted(specs, key=lambda spec: spec.slot)
