"""What a node shows of its deployment, in ``properties/lostwax_status``.

That is the one field which lessees can read and list, but not write. It holds figures and the
words of enumerations, never a message: those may name the operator's hosts.
"""

import math
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

from lostwax_ironic.client import Deployment, Image

VERSION = 1
# The rate follows a change of pace within about this time.
_SMOOTHING_SECONDS = 20
# A released hypervisor that is silent for so long has lost its power, and no later boot has one.
_GONE_SECONDS = 120


class State(StrEnum):
    """How far a deployment is."""

    IMPORTING = "importing"
    STARTING = "starting"
    COPYING = "copying"
    PAUSED = "paused"
    LEAVING = "leaving"
    DONE = "done"
    RESIDENT = "resident"
    FAILED = "failed"


@dataclass(frozen=True)
class Status:
    """One look at an import or a deployment. Times are Unix times."""

    state: State
    done_bytes: int | None = None
    total_bytes: int | None = None
    bytes_per_second: int | None = None
    stall: str | None = None
    hypervisor: str | None = None
    policy: str = "vanish"
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    fence: dict[str, Any] | None = None
    updated_at: float = field(default=0, compare=False)
    stale_at: float | None = field(default=None, compare=False)

    @property
    def percent(self) -> float | None:
        """Return the share that is done, rounded down so that 100 means all."""
        if self.done_bytes is None or not self.total_bytes:
            return None
        return min(1000 * self.done_bytes // self.total_bytes, 1000) / 10

    @property
    def eta_seconds(self) -> int | None:
        """Return the time that the rest takes at the present rate."""
        if self.state is State.PAUSED or self.stall or self.done_bytes is None:
            return None
        if not (self.bytes_per_second and self.total_bytes):
            return None
        return math.ceil(max(self.total_bytes - self.done_bytes, 0) / self.bytes_per_second)

    def after(self, earlier: "Status | None") -> Self:
        """Add the rate since an earlier look."""
        if earlier is None or self.done_bytes is None or earlier.done_bytes is None:
            return self
        both = {earlier.state, self.state}
        gained, seconds = self.done_bytes - earlier.done_bytes, self.updated_at - earlier.updated_at
        if not (both == {State.IMPORTING} or both <= {State.COPYING, State.PAUSED}):
            return self
        if gained < 0 or seconds <= 0:
            return self
        rate = gained / seconds
        if gained and earlier.bytes_per_second:
            weight = math.exp(-seconds / _SMOOTHING_SECONDS)
            rate += weight * (earlier.bytes_per_second - rate)
        return replace(self, bytes_per_second=round(rate))

    def to_json(self) -> dict[str, Any]:
        """Return the documented form."""
        return {
            "version": VERSION,
            **asdict(self),
            "state": self.state.value,
            "percent": self.percent,
            "eta_seconds": self.eta_seconds,
            "updated_at": _timestamp(self.updated_at),
            "stale_at": self.stale_at and _timestamp(self.stale_at),
        }

    @classmethod
    def from_json(cls, body: Any) -> Self | None:
        """Read the documented form, or return ``None`` for what someone else has put there."""
        try:
            figures = ("done_bytes", "total_bytes", "bytes_per_second")
            counts: dict[str, Any] = {name: _count(body[name]) for name in figures}
            return cls(
                state=State(body["state"]),
                **counts,
                **{name: body[name] for name in ("stall", "hypervisor", "policy", "settings")},
                fence=body.get("fence"),
                updated_at=datetime.fromisoformat(body["updated_at"]).timestamp(),
            )
        except (LookupError, TypeError, ValueError):
            return None


def of_import(image: Image) -> Status:
    """Describe an import. Once the image is there, the node is about to start."""
    if image.state == "ready":
        return Status(State.STARTING)
    state = State.FAILED if image.state == "failed" else State.IMPORTING
    return Status(state, image.received_bytes, image.source_bytes)


def of_deployment(deployment: Deployment, *, resident: bool) -> Status:
    """Describe a deployment. ``resident`` says whether its hypervisor is to stay."""
    state, report = _state(deployment, resident), deployment.hypervisor
    if report is None:
        return Status(state, fence=_of_fence(deployment))
    total = report.total_bytes or None
    stall = report.stall if state in (State.COPYING, State.PAUSED) else None
    if state is State.RESIDENT and not report.alive:
        stall = "link"
    return Status(
        state,
        done_bytes=total and (total if deployment.completed else report.filled_bytes),
        total_bytes=total,
        stall=stall,
        hypervisor=report.stage,
        fence=_of_fence(deployment),
    )


def _of_fence(deployment: Deployment) -> dict[str, Any] | None:
    fence = deployment.fence
    if fence is None:
        return None
    return {
        "epoch": fence.epoch,
        "epoch_in_force": fence.epoch_in_force,
        "addresses": [each.partition("/")[0] for each in fence.addresses],
        "peers": fence.peer_count,
        "networks": fence.networks,
        "vlans": fence.vlans,
        "drops": fence.drops,
        "guards": fence.guards,
    }


def _state(deployment: Deployment, resident: bool) -> State:
    report, revoked = deployment.hypervisor, deployment.state == "revoked"
    if deployment.error or (revoked and not deployment.completed):
        return State.FAILED
    if deployment.completed:
        silent = report is not None and report.seconds_since_heard > _GONE_SECONDS
        if revoked or (deployment.released and silent):
            return State.DONE
        return State.RESIDENT if resident else State.LEAVING
    if deployment.state == "new":
        return State.STARTING
    booted = report is not None and report.stage == "os"
    return State.PAUSED if booted and not deployment.background_copy else State.COPYING


def _count(value: object) -> int | None:
    if value is None or (isinstance(value, int) and 0 <= value < 2**64):
        return value
    raise ValueError(value)


def _timestamp(seconds: float) -> str:
    text = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")
