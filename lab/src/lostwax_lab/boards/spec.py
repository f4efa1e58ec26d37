"""What a base server is made of, and where its files are."""

import itertools
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from lostwax_lab import network, paths
from lostwax_lab.errors import HostError, LabError
from lostwax_lab.machine.hardware import GIB
from lostwax_lab.paths import StateDir

DAEMON = "lostwax-board"
CARD = "lostwax-card"
USER = "admin"
MAX_BOARDS = 16
MAX_VMS = 48


@dataclass(frozen=True)
class Equipment:
    """Every slot of a base, board or VM, has the same CPUs, memory and size of volume."""

    boards: int = 1
    vms: int = 0
    cpus: int = 1
    memory_mib: int = 256
    volume_bytes: int = GIB

    pool: str | None = None
    """Bases that give the same name share their volumes. By default a base has its own."""
    capacity_bytes: int | None = None
    targets: tuple[str, ...] = ()
    """Block devices and NBD addresses. With these and no capacity, no volume is a file."""

    vhost_user: bool = False
    """The slots wait for a virtual switch on sockets, and have no cable to the rack's."""

    def check(self) -> None:
        if self.boards > MAX_BOARDS or not self.boards + self.vms:
            raise LabError(f"A base needs a board or a VM, and holds up to {MAX_BOARDS} boards.")
        for program in map(paths.program, (DAEMON, CARD)):
            if not program.exists():
                raise HostError(f"{program} is missing. Run: make build")


@dataclass(frozen=True)
class SlotSpec:
    name: str
    """Within its base."""
    place: int
    """In the rack. As a node's does, it sets the switch's port and the addresses."""
    is_board: bool

    @property
    def mac(self) -> str:
        return network.TENANT.mac(self.place)

    @property
    def port(self) -> str:
        return network.TENANT.port(self.place)


@dataclass(frozen=True)
class BaseSpec:
    state: StateDir
    name: str
    port: int
    equipment: Equipment
    slots: tuple[SlotSpec, ...]

    @classmethod
    def plan(cls, state: StateDir, name: str, equipment: Equipment, places: list[int]) -> Self:
        kinds = [(f"board-{n}", True) for n in range(equipment.boards)]
        kinds += [(f"vm-{n}", False) for n in range(equipment.vms)]
        slots = (
            SlotSpec(slot, place, is_board)
            for (slot, is_board), place in zip(kinds, places, strict=True)
        )
        ports = {other.port for other in cls.load_all(state)}
        port = next(it for it in itertools.count(network.FIRST_BASE_PORT) if it not in ports)
        return cls(state, name, port, equipment, tuple(slots))

    @property
    def address(self) -> str:
        return f"{network.LOOPBACK}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self.address}"

    @property
    def folder(self) -> Path:
        return self.state.run / "bases" / self.name

    @property
    def pool(self) -> Path:
        return self.state.run / "pools" / (self.equipment.pool or self.name)

    @property
    def runtime(self) -> Path:
        """What a reboot of the base empties."""
        return self.folder / "run"

    @property
    def config(self) -> Path:
        return self.folder / "board.toml"

    @property
    def certificate(self) -> Path:
        """Self-signed, so a client takes it as its CA."""
        return self.folder / "certificate.pem"

    @property
    def password_file(self) -> Path:
        return self.folder / "password"

    @property
    def login(self) -> tuple[str, str]:
        return USER, self.password_file.read_text()

    @property
    def firmware_key(self) -> Path:
        """The private key whose signature the base trusts."""
        return self.folder / "vendor.pem"

    def full_name(self, slot: SlotSpec) -> str:
        """As the enrolment names its node, and as the lab knows it."""
        return f"{self.name}-{slot.name}"

    def card_socket(self, slot: SlotSpec) -> Path:
        return self.runtime / "cards" / f"{slot.name}.sock"

    def card_runtime(self, slot: SlotSpec) -> Path:
        return self.runtime / "cards" / slot.name

    def card_flash(self, slot: SlotSpec) -> Path:
        return self.folder / "cards" / slot.name

    def switch_socket(self, slot: SlotSpec) -> Path:
        return self.folder / f"{slot.port}.sock"

    def console_log(self, slot: SlotSpec) -> Path:
        return self.state.log(f"{self.full_name(slot)}-console")

    def save(self) -> None:
        saved = {"port": self.port, "equipment": asdict(self.equipment)}
        draft = self.folder / "base.json.new"
        draft.write_text(json.dumps(saved | {"slots": list(map(asdict, self.slots))}))
        draft.replace(self.folder / "base.json")

    @classmethod
    def load(cls, state: StateDir, name: str) -> Self:
        saved = json.loads((state.run / "bases" / name / "base.json").read_text())
        equipment = saved["equipment"] | {"targets": tuple(saved["equipment"]["targets"])}
        slots = tuple(SlotSpec(**slot) for slot in saved["slots"])
        return cls(state, name, saved["port"], Equipment(**equipment), slots)

    @classmethod
    def load_all(cls, state: StateDir) -> list[Self]:
        found = sorted(state.run.glob("bases/*/base.json"))
        return [cls.load(state, path.parent.name) for path in found]
