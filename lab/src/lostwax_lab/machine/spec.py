"""A node's place in the rack, its drives, and where its files are."""

import json
import secrets
import shutil
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from lostwax_lab.machine.hardware import Disk, Hardware
from lostwax_lab.network import MANAGEMENT, TENANT, Nic
from lostwax_lab.paths import StateDir

ROOT = "root"
_FIRST_WWN = 0x5525_4000_0000_0000
"""NAA type 5, and the OUI of QEMU's addresses."""


@dataclass(frozen=True)
class Drive:
    """A disk in its place."""

    name: str
    disk: Disk
    unit: int
    """Its position on its controller, from 0."""
    file: Path
    serial: str
    """The namespaces of an NVMe controller share one."""
    wwn: int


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
    def serial(self) -> str:
        return f"LWX{self.slot:05}"

    @property
    def drives(self) -> list[Drive]:
        disks = self.hardware.disks
        drives = []
        for index, disk in enumerate(disks):
            is_root = index == len(self.hardware.disks_before)
            name = ROOT if is_root else f"disk{index}"
            file = self.disk if is_root else self.folder / f"{name}.raw"
            unit = sum(earlier.controller == disk.controller for earlier in disks[:index])
            serial = f"{self.serial}-{'N' if disk.controller == 'nvme' else index}"
            wwn = _FIRST_WWN + (self.slot << 8) + index
            drives.append(Drive(name, disk, unit, file, serial, wwn))
        return drives

    @property
    def nics(self) -> list[Nic]:
        second = [Nic(TENANT, self.slot, second=True)] if self.hardware.bonded else []
        return [Nic(MANAGEMENT, self.slot), Nic(TENANT, self.slot), *second]

    def mac(self, nic: Nic) -> str:
        """The address that a NIC gets at power-on. `nic.mac` is its permanent one."""
        return self._changed_macs().get(nic.mac, nic.mac)

    def set_mac(self, nic: Nic, mac: str) -> None:
        draft = self._macs.with_suffix(".new")
        draft.write_text(json.dumps(self._changed_macs() | {nic.mac: mac}))
        draft.replace(self._macs)

    def _changed_macs(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._macs.read_text()))
        except FileNotFoundError:
            return {}

    @property
    def _macs(self) -> Path:
        return self.folder / "macs.json"

    @property
    def root_drive(self) -> Drive:
        return self.drives[len(self.hardware.disks_before)]

    @property
    def disk(self) -> Path:
        return self.folder / "disk.raw"

    @property
    def firmware_vars(self) -> Path:
        return self.folder / "vars.fd"

    @property
    def firmware_code(self) -> Path:
        return self.folder / "code.fd"

    @property
    def bios_settings(self) -> Path:
        return self.folder / "bios.json"

    @property
    def raid_volumes(self) -> Path:
        return self.folder / "volumes.json"

    @property
    def initial_memory(self) -> Path:
        """What RAM holds at power-on. Without this file, it holds zeros."""
        return self.folder / "memory.raw"

    @property
    def incoming_mark(self) -> Path:
        """While this file exists, a new emulator waits for QEMU's own migration."""
        return self.folder / "incoming"

    @property
    def board(self) -> Path:
        """What Bochs is started with."""
        return self.folder / "board"

    @property
    def media(self) -> Path:
        return self.folder / "media.iso"

    @property
    def description(self) -> Path:
        return self.folder / "node.json"

    @property
    def _password(self) -> Path:
        return self.folder / "bmc-password"

    @property
    def bmc_login(self) -> tuple[str, str] | None:
        """The user name and password that the BMC asks for, once the node is saved."""
        return (self.name, self._password.read_text()) if self.hardware.bmc_login else None

    @property
    def console_log(self) -> Path:
        return self.folder / "console.log"

    @property
    def emulator_log(self) -> Path:
        return self.folder / f"{self.hardware.emulator}.log"

    @property
    def power_on_stamp(self) -> Path:
        """Holds the monotonic clock's reading at the latest power-on."""
        return self.folder / "powered-on"

    def socket(self, purpose: str) -> str:
        """An abstract address: private to the lab's network, and free of any limit on paths."""
        return f"\0lostwax-lab/{self.slot}/{purpose}"

    def save(self) -> None:
        if self.hardware.bmc_login:
            self._password.write_text(secrets.token_hex(16))
        draft = self.folder / "node.json.new"
        draft.write_text(json.dumps({"slot": self.slot, "hardware": asdict(self.hardware)}))
        draft.replace(self.description)

    def forget_setup(self) -> None:
        """Go back to the factory's firmware code, settings and addresses, and to no RAID."""
        for path in (self.firmware_code, self.bios_settings, self._macs, self.raid_volumes):
            path.unlink(missing_ok=True)

    def retire(self) -> None:
        """Take the node out of the rack. Only its logs stay."""
        disks = [drive.file for drive in self.drives]
        memories = (self.firmware_vars, self.initial_memory, self.incoming_mark)
        for path in (self.description, self._password, self.media, *memories, *disks):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.board, ignore_errors=True)
        self.forget_setup()

    @classmethod
    def load_all(cls, state: StateDir) -> list[Self]:
        specs = []
        for path in state.nodes.glob("*/node.json"):
            try:
                saved = json.loads(path.read_text())
            except FileNotFoundError:
                continue  # Retired since the listing.
            specs.append(cls(path.parent, saved["slot"], Hardware.from_json(saved["hardware"])))
        return sorted(specs, key=lambda spec: spec.slot)
