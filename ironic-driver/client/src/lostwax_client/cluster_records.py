"""A cluster, as its members' allocations and nodes show it."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from lostwax_client.checked import printable, text
from lostwax_client.fence import Fence
from lostwax_client.operations import Node

KEY = "lostwax_cluster"
RANK = "lostwax_rank"
SIZE = "lostwax_size"
"""Rank 0's alone, so that one write commits a creation, a growth or a shrinking."""

MAX_MEMBERS = 1000
"""As many as the rules of a fence hold."""

DEPLOYING = ("deploying", "wait call-back", "deploy hold")
_WRECKED = ("deploy failed", "error", "deleting")


@dataclass(frozen=True)
class Blueprint:
    """What a cluster's members have in common. Each has a copy."""

    name: str
    image: str
    resource_class: str
    subnet: str
    fence: bool
    image_checksum: str | None = None
    traits: list[str] = field(default_factory=list)
    gateway: str | None = None
    policy: str | None = None
    ssh_keys: list[str] = field(default_factory=list)
    user_data_digest: str | None = None

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Raise ``TypeError`` if it is malformed."""
        return cls(**{each.name: body[each.name] for each in fields(cls) if each.name in body})

    def to_json(self) -> dict[str, Any]:
        """Leave out what is empty."""
        return {name: value for name, value in asdict(self).items() if value or name == "fence"}

    def host_name(self, rank: int) -> str:
        """Return that of the member with this rank."""
        return f"{printable(self.name)}-{rank}"


def digest_of(cluster: str, user_data: str | None) -> str | None:
    """Return what stands for the user data. It is salted, since others can read it."""
    if not user_data:
        return None
    inner = hashlib.sha256(user_data.encode()).hexdigest()
    return hashlib.sha256(f"{cluster}:{inner}".encode()).hexdigest()


@dataclass(frozen=True)
class Member:
    """An instance in a cluster. ``uuid`` is also its allocation's, and ``node`` has it now."""

    uuid: str
    rank: int
    node: Node | None
    allocation: Mapping[str, Any]

    @property
    def record(self) -> Mapping[str, Any]:
        """Return what it was deployed with, which goes along in a migration."""
        record = self.node and self.node.instance_info.get(KEY)
        return record if isinstance(record, dict) else {}

    @property
    def address(self) -> str | None:
        """Return its address, once it has one."""
        return text(self.record.get("address"))

    @property
    def state(self) -> str:
        """Return its node's provision state."""
        return self.node.state if self.node else "no node"

    @property
    def fence(self) -> Fence | None:
        """Return its fence, once its node shows one."""
        return self.node.fence if self.node else None

    @property
    def is_moving(self) -> bool:
        """Tell whether it is in a transfer."""
        return bool(self.node and _moves(self.node) == self.uuid)

    @property
    def is_lost(self) -> bool:
        """Tell whether it can only be replaced."""
        return not self.is_moving and (self.node is None or self.state in _WRECKED)

    @property
    def is_up(self) -> bool:
        """Tell whether its deployment has succeeded."""
        return self.is_moving or not (self.is_lost or self.state in ("available", *DEPLOYING))


@dataclass(frozen=True)
class Cluster:
    """A project's members of one name, by rank."""

    blueprint: Blueprint
    size: int
    """0 until its creation has ended. Members of that rank or above are coming or going."""
    members: list[Member]

    @property
    def state(self) -> str:
        """Tell whether it has all of its members, and no others, and a fence that fits."""
        if sum(each.rank < self.size and each.is_up for each in self.members) < self.size:
            return "degraded"
        return "unfinished" if len(self.members) > self.size or self.lagging() else "ready"

    def lagging(self) -> list[Member]:
        """Return the members whose fence is not yet that of this membership."""
        addresses = sum(len(each.fence.addresses) for each in self.members if each.fence)

        def has_followed(member: Member) -> bool:
            if not (member.node and (fence := member.fence)):
                return False
            # One that is off gets the newest rules before its guest runs again.
            is_current = fence.is_in_force and fence.peers == addresses - len(fence.addresses)
            return is_current or member.node.is_off

        return [each for each in self.members if self.blueprint.fence and not has_followed(each)]


def _moves(node: Node) -> str | None:
    return node.transfer.instance_uuid if node.transfer and node.transfer.is_open else None


def gather(allocations: Iterable[Mapping[str, Any]], nodes: list[Node]) -> dict[str, Cluster]:
    """Return the clusters by name."""
    # In a hand-over, neither of the two nodes has the instance's UUID.
    holders = {_moves(node): node for node in nodes} | {node.instance_uuid: node for node in nodes}
    found: dict[str, list[tuple[Member, Blueprint, int]]] = {}
    for each in allocations:
        try:
            extra, uuid = each["extra"], printable(each["uuid"])
            blueprint, size = Blueprint.from_json(extra[KEY]), int(extra.get(SIZE, 0))
            member = Member(uuid, int(extra[RANK]), holders.get(uuid), each)
            found.setdefault(blueprint.name, []).append((member, blueprint, size))
        except (LookupError, TypeError, ValueError):
            continue
    clusters = {}
    for name, records in found.items():
        records.sort(key=lambda record: record[0].rank)
        first, blueprint, size = records[0]
        members = [member for member, _, _ in records]
        # If rank 0 was undeployed by other means, the size went with it.
        clusters[name] = Cluster(blueprint, members[-1].rank + 1 if first.rank else size, members)
    return clusters
