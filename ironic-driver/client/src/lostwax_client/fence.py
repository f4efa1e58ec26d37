"""The ``fence`` of a node's status, checked as the rest of it is."""

from dataclasses import dataclass
from typing import Any, Self

from lostwax_client.checked import figure, printable


@dataclass(frozen=True)
class Fence:
    """The newest rules, and what the hypervisor reports. ``peers`` counts addresses."""

    epoch: int
    epoch_in_force: int | None
    addresses: list[str]
    peers: int
    networks: list[str]
    drops: dict[str, int]
    guards: dict[str, bool]
    closed: bool

    @property
    def is_in_force(self) -> bool:
        """Tell whether the hypervisor has the newest rules."""
        return self.epoch_in_force == self.epoch

    @property
    def summary(self) -> str:
        """Return a few words for a table."""
        if self.closed:
            return "failed closed"
        state = "in force" if self.is_in_force else "changing"
        return f"{state}, {self.peers} peer{'s' * (self.peers != 1)}"

    @classmethod
    def of(cls, status: Any) -> Self | None:
        """Read a node's status. What is malformed counts as no fence."""
        try:
            body = status["fence"]
            drops, guards = body["drops"] or {}, body["guards"] or {}
            return cls(
                epoch=figure(body["epoch"]),
                epoch_in_force=figure(body["epoch_in_force"]),
                addresses=[printable(each) for each in body["addresses"]],
                peers=figure(body["peers"]),
                networks=[printable(each) for each in body["networks"]],
                drops={printable(name): figure(count) or 0 for name, count in drops.items()},
                guards={printable(name): bool(is_on) for name, is_on in guards.items()},
                closed=bool(body.get("closed")),
            )
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
