"""A node's part in a transfer, in its ``driver_internal_info`` for as long as it has one."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from ironic.objects.node import Node

_KEY = "lostwax_journal"
_OPTIONAL = ("volume", "pool", "base", "addresses")
"""Left out while unset: an older conductor, which may have the other node, refuses these keys."""
STEPS = ("lostwax_migrate", "lostwax_checkpoint", "lostwax_snapshot", "lostwax_restore")


class Kind(StrEnum):
    """What the operator has asked for."""

    MIGRATION = "migration"
    CHECKPOINT = "checkpoint"
    SNAPSHOT = "snapshot"
    RESTORE = "restore"


class Role(StrEnum):
    """The source is the node of the service step. Only a migration has a destination."""

    SOURCE = "source"
    DESTINATION = "destination"


class Stage(StrEnum):
    """What is to be done next. A node passes over the stages that its part does not have."""

    NEW = "new"
    STOPPING = "stopping"
    """The instance is shut down, for a cold transfer or a restore."""
    ASKING = "asking"
    """The image service may have a transfer whose id has not arrived here."""
    PREPARING = "preparing"
    """The node gets boot media for the transfer."""
    STARTING = "starting"
    """It may be on, and so may have the instance by now."""
    RUNNING = "running"
    SENT = "sent"
    """The source's part is done, and the rest is up to the destination."""
    ARRIVED = "arrived"
    """The instance runs at the destination. There is no way back."""
    MOVED = "moved"
    """The source has let go of the instance's records."""
    KEEPING = "keeping"
    """A cold migration is done, but its source keeps the disk until the destination's is whole."""
    ENDING = "ending"
    """Nothing runs in the image service any more, and the instance has not moved."""
    RETIRING = "retiring"
    """The node is being undeployed."""


@dataclass(frozen=True)
class Nic:
    """A tenant NIC as it was before the transfer. ``interface`` is set if its BMC can rename it."""

    port: str
    address: str
    interface: str | None = None
    vif: str | None = None
    addresses: str | None = None
    """Those that the operator has given its port."""


@dataclass(frozen=True)
class Entry:
    """The journal. Both nodes' have the same ``id``, and times are Unix times."""

    id: str
    kind: Kind
    role: Role = Role.SOURCE
    stage: Stage = Stage.NEW
    since: float = field(default_factory=lambda: time.time())
    """When the stage began."""
    retry_at: float = 0
    peer: str | None = None
    is_any_peer: bool = False
    """Whether the choice of the destination was left to the driver."""
    instance_uuid: str | None = None
    allocation_id: int | None = None

    name: str | None = None
    cold: bool = False
    dry_run: bool = False
    downtime_ms: int | None = None

    transfer: str | None = None
    deployment: str | None = None
    """The one that was made for the transfer."""
    volume: str | None = None
    """A board's, which moves in place of a transfer. The source forgets it once it has moved."""
    pool: str | None = None
    base: str | None = None
    """The address of the only base that reaches the volume, if the others of its pool do not."""
    error: str | None = None
    cancelled: bool = False

    nics: tuple[Nic, ...] = ()
    peer_nics: tuple[Nic, ...] = ()
    was_on: bool = False
    needs_power: bool = False
    is_touched: bool = False
    """Whether the node's power, boot path or MACs may have been changed."""
    is_written: bool = False
    """Whether its disk may have been."""
    kept: Mapping[str, Any] = field(default_factory=dict)
    """Values that are to be put back, or on the other node."""

    @property
    def is_surveyed(self) -> bool:
        """Tell whether a destination's own conductor has found it in order."""
        return bool(self.nics) or "capabilities" in self.kept

    @property
    def reboots_source(self) -> bool:
        """Tell whether the source boots a hypervisor of the transfer's own."""
        return self.cold or self.kind is Kind.RESTORE


def is_open(node: Node) -> bool:
    """Tell whether the node has a part in a transfer, which then has its power and boot path."""
    return _KEY in node.driver_internal_info


def is_requested(node: Node) -> bool:
    """Tell the same, or else whether the node's service steps are about to give it one."""
    steps = node.driver_internal_info.get("service_steps")
    return is_open(node) or bool(steps and steps[0].get("step") in STEPS)


def read(node: Node) -> Entry | None:
    """Return the node's journal."""
    body = node.driver_internal_info.get(_KEY)
    if body is None:
        return None
    entry = Entry(**body)
    return replace(
        entry,
        kind=Kind(entry.kind),
        role=Role(entry.role),
        stage=Stage(entry.stage),
        nics=tuple(Nic(**each) for each in body["nics"]),
        peer_nics=tuple(Nic(**each) for each in body["peer_nics"]),
    )


def put(node: Node, entry: Entry | None) -> None:
    """Replace or close the journal, as a part of the node's next ``save``."""
    if entry is None:
        node.del_driver_internal_info(_KEY)
    else:
        node.set_driver_internal_info(_KEY, asdict(entry, dict_factory=_stored))


def _stored(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value is not None or name not in _OPTIONAL}


def amended(entry: Entry, **changes: Any) -> Entry:
    """Return the journal with these changes. A new stage starts its clock."""
    if "stage" in changes:
        changes |= {"since": time.time(), "retry_at": 0}
    return replace(entry, **changes)
