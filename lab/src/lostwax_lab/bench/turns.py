"""One load on two nodes that take turns.

A shared host's speed can halve or double within seconds, which swamps a cost of a few percent. So
each side runs for a moment while the other is paused, and both see the same changes.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lostwax_lab.bench.loads import Load
from lostwax_lab.clients.http import Json
from lostwax_lab.instance import Instance
from lostwax_lab.node import Node

_TURN_SECONDS = 0.5
# For a node to use up the burst that the disk's rate limit allows after a pause.
_SETTLE_SECONDS = 0.2
# For the copy's moderation to take hold.
_WARM_UP_SECONDS = 1


@dataclass(frozen=True)
class Window:
    """How long a node ran, and its deployment's status at both ends of that."""

    seconds: float
    first: Json
    last: Json

    @property
    def copy_rate(self) -> float:
        """By the service's count, which leaves out holes."""
        return float(self.last["served_bytes"] - self.first["served_bytes"]) / self.seconds

    def counted(self, pick: Callable[[Json], int]) -> int:
        """By how much one of the hypervisor's counts grew."""
        return pick(self.last["hypervisor"]) - pick(self.first["hypervisor"])


@dataclass(frozen=True)
class Turns:
    """Bytes a second in each turn. The twin, which runs natively, has the first and the last."""

    ours: list[float]
    native: list[float]
    window: Window
    paused_seconds: float


@contextmanager
def running(node: Node) -> Iterator[None]:
    """Lets a paused node run. Its clocks stand still with it."""
    node.ask_emulator("cont")
    try:
        yield
    finally:
        node.ask_emulator("stop")


def measure(ours: Instance, native: Instance, name: str, seconds: float) -> Turns:
    """The native node must be paused and ours running, as they will be again."""

    def turn(instance: Instance, load: Load) -> tuple[float, float]:
        with running(instance.node):
            began = time.monotonic()
            time.sleep(_SETTLE_SECONDS)
            return load.rate(_TURN_SECONDS), time.monotonic() - began

    native.node.ask_emulator("cont")
    with Load(native, name) as native_load, Load(ours, name) as our_load:
        try:
            native.node.ask_emulator("stop")
            time.sleep(_WARM_UP_SECONDS)
            ours.node.ask_emulator("stop")
            first, began = ours.status(), time.monotonic()
            our_turns, native_turns = [], [turn(native, native_load)]
            for _ in range(round(seconds / _TURN_SECONDS)):
                our_turns.append(turn(ours, our_load))
                native_turns.append(turn(native, native_load))
            window = Window(sum(ran for _, ran in our_turns), first, ours.status())
            paused = time.monotonic() - began - window.seconds
        finally:
            ours.node.ask_emulator("cont")
            native.node.ask_emulator("cont")
    native.node.ask_emulator("stop")
    return Turns(
        [rate for rate, _ in our_turns], [rate for rate, _ in native_turns], window, paused
    )
