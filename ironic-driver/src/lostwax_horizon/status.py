"""A node's ``properties/lostwax_status``, as far as a tenant cares.

Whoever may edit a node can write anything there, so each value is checked.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

_PROPERTY = "lostwax_status"
_VERSION = 1
_SETTLED = ("done", "resident", "failed")
_LONGEST_WORD = 40
_LARGEST_NUMBER = 2**63


@dataclass(frozen=True)
class DiskCopy:
    """What is missing or malformed is ``None``. Words may be those of a later driver."""

    state: str
    percent: int | None
    """Rounded down, so that 100 means that all is there."""
    done_bytes: int | None
    total_bytes: int | None
    bytes_per_second: int | None
    eta_seconds: int | None
    stall: str | None
    hypervisor: str | None
    policy: str | None
    is_on_board: bool
    """A base server makes the copy, and ``hypervisor`` is its stage."""
    stale: bool
    """The conductor should have renewed these figures by now."""

    @classmethod
    def of(cls, node: Mapping[str, object], now: datetime) -> Self | None:
        """Read a node of Ironic's API. One that Lostwax did not deploy has no copy."""
        properties = node.get("properties")
        status = properties.get(_PROPERTY) if isinstance(properties, dict) else None
        if not isinstance(status, dict) or status.get("version") != _VERSION:
            return None
        if not (state := _word(status.get("state"))):
            return None
        return cls(
            state=state,
            percent=_whole(status.get("percent"), limit=100),
            done_bytes=_whole(status.get("done_bytes")),
            total_bytes=_whole(status.get("total_bytes")),
            bytes_per_second=_whole(status.get("bytes_per_second")),
            eta_seconds=_whole(status.get("eta_seconds")),
            stall=_word(status.get("stall")),
            hypervisor=_word(status.get("hypervisor")),
            policy=_word(status.get("policy")),
            is_on_board=node.get("driver") == "lostwax-board",
            stale=_has_passed(status.get("stale_at"), now),
        )

    @property
    def settled(self) -> bool:
        """Whether nothing more will happen by itself."""
        return self.state in _SETTLED

    @property
    def moving(self) -> bool:
        """Whether the rate and the time left can be believed."""
        return not (self.settled or self.stale or self.stall or self.state == "paused")

    @property
    def time_left(self) -> tuple[int, int, int] | None:
        """Hours, minutes and seconds."""
        if self.eta_seconds is None:
            return None
        minutes, seconds = divmod(self.eta_seconds, 60)
        return *divmod(minutes, 60), seconds


def _word(value: object) -> str | None:
    return value[:_LONGEST_WORD] if isinstance(value, str) else None


def _whole(value: object, limit: int = _LARGEST_NUMBER) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value <= limit else None


def _has_passed(value: object, now: datetime) -> bool:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return False
    return moment.replace(tzinfo=moment.tzinfo or UTC) < now
