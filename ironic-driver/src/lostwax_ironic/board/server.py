"""A node's slot on its base server: what ``lostwax-board`` adds to Redfish.

Power is standard Redfish, and the power interface's.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Self

import sushy
from ironic.common import exception
from ironic.objects.node import Node

from lostwax_ironic import bmc
from lostwax_ironic.board.errors import (
    BaseConflict,
    BaseRefused,
    BaseUnreachable,
    NoSuchResource,
    NotABase,
)

SECTOR_BYTES = 512

_VOLUMES = "/redfish/v1/Storage/pool/Volumes"
_REFUSALS: dict[int, type[BaseRefused]] = {
    HTTPStatus.CONFLICT: BaseConflict,
    HTTPStatus.NOT_FOUND: NoSuchResource,
}


@dataclass(frozen=True)
class Facts:
    """A slot at one moment. Slots with the same ``pool`` can have each other's volumes."""

    name: str
    is_on: bool
    cpus: int
    memory_mib: int
    pool: str
    volume: str | None
    default_volume_bytes: int
    trouble: str | None

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read a ComputerSystem."""
        ours, conditions = body["Oem"]["Lostwax"], body["Status"].get("Conditions")
        return cls(
            name=body["Id"],
            is_on=body["PowerState"] == "On",
            cpus=body["ProcessorSummary"]["LogicalProcessorCount"],
            memory_mib=round(body["MemorySummary"]["TotalSystemMemoryGiB"] * 1024),
            pool=ours["Pool"],
            volume=_id_in(ours["Volume"]),
            default_volume_bytes=ours["VolumeBytes"],
            trouble=conditions[0]["Message"] if conditions else None,
        )


@dataclass(frozen=True)
class Volume:
    """A volume of the pool. ``slot`` names its holder if that is on the base that was asked."""

    id: str
    name: str
    bytes: int
    slot: str | None
    is_filling: bool
    is_erasing: bool
    is_shared: bool
    """Whether the pool's other bases reach its storage."""
    tables_bytes: int = 0
    """The quota of the module ``tables``. 0 is off."""

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read a Volume."""
        ours = body["Oem"]["Lostwax"]
        operations = {each["OperationName"] for each in body["Operations"]}
        tables = ours.get("Modules", {}).get("tables")
        return cls(
            id=body["Id"],
            name=body["Name"],
            bytes=body["CapacityBytes"],
            slot=_id_in(ours["System"]),
            is_filling="Fill" in operations,
            is_erasing="Erase" in operations,
            is_shared=ours["IsShared"],
            tables_bytes=tables["QuotaBytes"] if tables else 0,
        )


@dataclass(frozen=True)
class Nic:
    """A slot's one NIC."""

    mac: str
    permanent_mac: str
    switch_port: str | None


class _Secret(str):
    """Text that stays out of sushy's debug log, which has the ``repr`` of each request's body."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "'***'"


class Slot:
    """A node's slot. Every call raises a ``BaseError`` when it fails, and is safe to repeat.

    Creating, attaching, detaching and deleting a volume need the slot off, and each wipes its
    firmware variables and its console.
    """

    def __init__(self, node: Node) -> None:
        with _asking("read the slot"):
            system = bmc.system(node)
        if "Lostwax" not in (system.json.get("Oem") or {}):
            raise NotABase(path=system.path)
        self._connection = system._conn
        self._path: str = system.json["@odata.id"]
        self.nic_path = f"{self._path}/EthernetInterfaces/nic"
        self.facts = Facts.from_json(system.json)
        """As of this object's making, or its last change."""

    def refresh(self) -> Facts:
        """Read the facts again."""
        self.facts = Facts.from_json(self._get("read the slot", self._path))
        return self.facts

    def nic(self) -> Nic:
        """Read the NIC."""
        body = self._get("read the NIC", self.nic_path)
        port = body["Oem"]["Lostwax"]["SwitchPort"]
        return Nic(body["MACAddress"], body["PermanentMACAddress"], port)

    def set_mac(self, mac: str) -> None:
        """Give the NIC an address. A change needs the slot off."""
        with _asking(f"set the MAC address {mac}"):
            self._connection.patch(self.nic_path, data={"MACAddress": mac})

    def volume(self, volume_id: str) -> Volume | None:
        """Return any volume of the pool, or ``None`` once it is gone and erased."""
        try:
            return Volume.from_json(self._get("read a volume", f"{_VOLUMES}/{volume_id}"))
        except NoSuchResource:
            return None

    def create_volume(
        self, name: str, size: int, boot_config: str, tables_bytes: int = 0
    ) -> Volume:
        """Make and attach a volume that fills itself as ``boot_config`` says, under a new name."""
        ours: dict[str, Any] = {
            "System": {"@odata.id": self._path},
            "BootConfig": _Secret(boot_config),
        }
        if tables_bytes:
            ours["Modules"] = _modules(tables_bytes)
        body = {"Name": name, "CapacityBytes": size, "Oem": {"Lostwax": ours}}
        try:
            with _asking("create a volume"):
                made = Volume.from_json(self._connection.post(_VOLUMES, data=body).json())
        except BaseConflict:
            # sushy repeats a request whose answer was lost.
            attached = self.refresh().volume
            found = self.volume(attached) if attached else None
            if found is None or found.name != name:
                raise
            return found
        self.refresh()
        return made

    def set_tables_quota(self, tables_bytes: int) -> None:
        """Change the quota of the slot's volume at once. On and off count from a power-on."""
        action = "change the tables' quota"
        if self.facts.volume is None:
            raise NoSuchResource(action=action, reason="the slot has no volume")
        body = {"Oem": {"Lostwax": {"Modules": _modules(tables_bytes)}}}
        with _asking(action):
            self._connection.patch(f"{_VOLUMES}/{self.facts.volume}", data=body)

    def attach(self, volume_id: str) -> None:
        """Take a volume that no other slot has."""
        self._change("attach a volume", Volume={"@odata.id": f"{_VOLUMES}/{volume_id}"})

    def detach(self) -> None:
        """Leave the slot's volume, if it has one, in the pool."""
        self._change("detach the volume", Volume=None)

    def delete_volume(self, volume_id: str) -> None:
        """Delete a volume. One on a device or an NBD target is then erased in the background."""
        with suppress(NoSuchResource), _asking("delete a volume"):
            self._connection.delete(f"{_VOLUMES}/{volume_id}")
        self.refresh()

    def _get(self, action: str, path: str) -> Any:
        with _asking(action):
            return self._connection.get(path).json()

    def _change(self, action: str, **ours: object) -> None:
        with _asking(action):
            answer = self._connection.patch(self._path, data={"Oem": {"Lostwax": ours}})
        self.facts = Facts.from_json(answer.json())


def _modules(tables_bytes: int) -> dict[str, Any]:
    return {"tables": {"QuotaBytes": tables_bytes} if tables_bytes else None}


def _id_in(link: Mapping[str, str] | None) -> str | None:
    return link["@odata.id"].rpartition("/")[2] if link else None


@contextmanager
def _asking(action: str) -> Iterator[None]:
    try:
        yield
    except sushy.exceptions.HTTPError as error:
        refusal = _REFUSALS.get(error.status_code, BaseRefused)
        raise refusal(action=action, reason=error.detail or error) from error
    except (sushy.exceptions.SushyError, exception.RedfishConnectionError) as error:
        raise BaseUnreachable(action=action, reason=error) from error
    except exception.RedfishError as error:
        raise BaseRefused(action=action, reason=error) from error
