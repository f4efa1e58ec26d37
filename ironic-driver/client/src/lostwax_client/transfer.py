"""A node's ``properties/lostwax_transfer``, checked as its status is."""

from dataclasses import dataclass, field
from typing import Any, Self

from lostwax_client.checked import figure, printable, text

_VERSION = 1
_OPEN = ("preparing", "copying", "handing_over")


@dataclass(frozen=True)
class Transfer:
    """A node's latest migration, checkpoint, snapshot or restore."""

    id: str
    kind: str
    role: str
    state: str
    peer: str | None = None
    instance_uuid: str | None = None
    percent: float | None = None
    error: str | None = None
    step: str | None = None
    figures: dict[str, int] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        """Tell whether it has yet to end."""
        return self.state in _OPEN

    @property
    def summary(self) -> str:
        """Return a few words for a table or a progress bar."""
        arriving = "incoming " if self.role == "destination" else ""
        parts = [f"{arriving}{self.kind} {self.state.replace('_', ' ')}"]
        if self.state == "copying":
            parts += [str(self.step), f"{self.percent or 0:.1f}%"]
            if throttle := self.figures.get("throttle_percent"):
                parts.append(f"instance slowed by {throttle}%")
        return ", ".join(parts)

    @classmethod
    def of(cls, node: Any) -> Self | None:
        """Read a node of Ironic's API. What is malformed, or of a later version, counts as none."""
        try:
            body = node["properties"]["lostwax_transfer"]
            if body["version"] != _VERSION:
                return None
            progress = dict(body["progress"] or {})
            return cls(
                id=printable(body["id"]),
                kind=printable(body["kind"]),
                role=printable(body["role"]),
                state=printable(body["state"]),
                peer=text(body["peer"]),
                instance_uuid=text(body["instance_uuid"]),
                percent=figure(body["percent"]),
                error=text(body["error"]),
                step=text(progress.pop("step", None)),
                figures={printable(name): figure(value) for name, value in progress.items()},
            )
        except (LookupError, TypeError, ValueError):
            return None
