"""The values that ``record`` stores. Their fields are a stored format."""

from dataclasses import dataclass
from enum import StrEnum

Hosts = dict[str, list[str]]
"""IP addresses, each with the MAC addresses that may have it."""


class Phase(StrEnum):
    """What the driver still owes a node."""

    COPYING = "copying"
    """The node depends on its boot media."""
    COMPLETE = "complete"
    """The node boots from its disk, and the hypervisor was told to leave."""
    RESIDENT = "resident"
    """The disk is whole, but the node goes on booting the hypervisor, which sleeps."""
    REVOKING = "revoking"
    """The deployment is over, but the image service has not heard of it yet."""
    REVOKED = "revoked"
    """No key of this node works."""


@dataclass(frozen=True)
class Wait:
    """A deploy step's wait, in Unix time so that it outlives a conductor."""

    since: float
    outage_since: float | None = None
    unfit: str | None = None
    """Why the next deploy interface is to take over."""


@dataclass(frozen=True)
class Link:
    """A management port that is kept from the tenant. It outlives its deployment if need be."""

    plugged: bool
    """Whether Neutron may have a port for it. ``vif`` is that port, once it is known."""
    vif: str | None = None
    address: str | None = None
    gateway: str | None = None
    mtu: int | None = None
    kept_until: float = 0


@dataclass(frozen=True)
class Check:
    """A run of the hypervisor's check mode, at inspection."""

    deployment: str
    since: float
    is_due: bool = False
    """Whether the inspection that now runs is the one that started it."""


@dataclass(frozen=True)
class Fence:
    """What a fenced instance has had since its start, whatever its tenant writes later.

    It outlives its deployment for as long as the instance's disk may boot.
    """

    deployment: str
    cluster: str | None
    tenant: list[str]
    """Members of a cluster agree in all of these."""
    hosts: Hosts
    is_closed: bool = False
    """Whether the node was found without its hypervisor, and waits for the operator."""
    is_unbound: bool = False


@dataclass(frozen=True)
class Tables:
    """The quota of a board's instance, in MiB. It outlives a deployment, and ends at cleaning."""

    asked_mb: int = 0
    asked_by: str = ""
    node_mb: int = 0
    seen: str | None = None
    """The node's field when it was last read. ``node_mb`` may be an earlier node's."""
    retry_at: float = 0
    """Apart from the deployment's own pause, which a lasting slip here would never let end."""

    @property
    def quota_mb(self) -> int:
        """Return the quota that holds. 0 is off."""
        return max(self.asked_mb, self.node_mb)
