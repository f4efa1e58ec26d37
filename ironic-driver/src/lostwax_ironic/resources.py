"""What the image service's API takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True)
class Image:
    """An image in the service. ``state`` is importing, ready or failed."""

    name: str
    state: str
    error: str | None = None
    sector_size: int | None = None
    received_bytes: int | None = None
    source_bytes: int | None = None
    format: str | None = None
    owner: str | None = None
    private: bool = False
    size: int | None = None

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        return cls(
            name=body["name"],
            state=body["state"],
            error=body.get("error"),
            sector_size=body.get("sector_size"),
            received_bytes=body.get("received_bytes"),
            source_bytes=body.get("source_bytes"),
            format=body.get("format"),
            owner=body.get("owner"),
            private=body.get("private", False),
            size=body.get("size"),
        )


@dataclass(frozen=True)
class Terms:
    """What goes with an image's URL. ``ca_bundle`` is PEM text."""

    owner: str | None = None
    private: bool = False
    format: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundle: str | None = field(default=None, repr=False)
    plain_http: bool = False


@dataclass(frozen=True)
class Hypervisor:
    """What a hypervisor last reported.

    ``stage`` is preparing, loader, os, and then left, stayed or resident.
    """

    stage: str
    seconds_since_heard: float = 0
    stall: str | None = None
    filled_bytes: int = 0
    total_bytes: int = 0
    alive: bool = True

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        return cls(
            stage=body["stage"],
            seconds_since_heard=body["seconds_since_heard"],
            stall=body["stall"],
            filled_bytes=body.get("filled_bytes", 0),
            total_bytes=body.get("total_bytes", 0),
            alive=body.get("alive", True),
        )


@dataclass(frozen=True)
class Part:
    """A piece of a checked machine. ``reason`` says why Lostwax cannot use it."""

    kind: str
    name: str
    reason: str | None = None


@dataclass(frozen=True)
class Check:
    """What the hypervisor's check mode has reported."""

    supported: bool
    reasons: tuple[str, ...]
    parts: tuple[Part, ...]

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        parts = (Part(each["kind"], each["name"], each["reason"]) for each in body["parts"])
        return cls(body["supported"], tuple(body["reasons"]), tuple(parts))


@dataclass(frozen=True)
class Fence:
    """A deployment's fence, and its hypervisor's last word on it."""

    epoch: int
    addresses: list[str] = field(default_factory=list)
    peer_count: int = 0
    networks: list[str] = field(default_factory=list)
    vlans: list[int] = field(default_factory=list)
    epoch_in_force: int | None = None
    seconds_since_heard: float | None = None
    drops: Mapping[str, int] | None = None
    guards: Mapping[str, bool] | None = None

    def was_heard_within(self, seconds: float) -> bool:
        """Tell whether a hypervisor that keeps the fence has spoken so lately."""
        return self.seconds_since_heard is not None and self.seconds_since_heard <= seconds

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        return cls(**{each.name: body[each.name] for each in fields(cls)})


@dataclass(frozen=True)
class Deployment:
    """A deployment in the service. ``state`` is new, streaming, complete or revoked."""

    id: str
    state: str
    completed: bool = False
    error: str | None = None
    wrong_key_attempts: int = 0
    hypervisor: Hypervisor | None = None
    released: bool = False
    background_copy: bool = True
    node: str = ""
    creator: str | None = None
    error_kind: str | None = None
    policy: str = "vanish"
    check: Check | None = None
    transfer: str | None = None
    fence: Fence | None = None

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        report, check, fence = body["hypervisor"], body.get("check"), body.get("fence")
        return cls(
            id=body["id"],
            state=body["state"],
            completed=body["completed"],
            error=body["error"],
            wrong_key_attempts=body["wrong_key_attempts"],
            hypervisor=report and Hypervisor.from_json(report),
            released=body.get("released", False),
            background_copy=body.get("background_copy", True),
            node=body.get("node", ""),
            creator=body.get("creator"),
            error_kind=body.get("error_kind"),
            policy=body.get("policy", "vanish"),
            check=check and Check.from_json(check),
            transfer=body.get("transfer"),
            fence=fence and Fence.from_json(fence),
        )


@dataclass(frozen=True)
class Credentials:
    """What lets a hypervisor run a deployment."""

    deployment: str
    key: str = field(repr=False)


@dataclass(frozen=True)
class Transfer:
    """A migration, checkpoint, snapshot or restore, between two deployments or from or to one.

    ``state`` is waiting or running, and then committed, fit, failed or cancelled.
    """

    id: str
    state: str
    source: str | None = None
    destination: str | None = None
    name: str | None = None
    creator: str | None = None
    error: str | None = None
    seconds_since_heard: float | None = None
    progress: Mapping[str, Any] | None = None

    @property
    def is_open(self) -> bool:
        """Tell whether it may still end either way."""
        return self.state in ("waiting", "running")

    @property
    def step(self) -> str | None:
        """Return what was last reported: connecting, disk, memory, paused or resumed."""
        return self.progress["step"] if self.progress else None

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        return cls(**{each.name: body[each.name] for each in fields(cls) if each.name in body})


@dataclass(frozen=True)
class Checkpoint:
    """An instance's memory, devices and disk, as the service keeps them."""

    name: str
    deployment: str
    node: str | None = None
    owner: str | None = None
    image: str | None = None
    created: str | int | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    fenced: bool = False

    @classmethod
    def from_json(cls, body: Any) -> Self:
        """Read the API's form."""
        return cls(**{each.name: body[each.name] for each in fields(cls) if each.name in body})
