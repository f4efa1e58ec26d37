"""What the hypervisor and its copy cost a busy guest, against the same node without them.

A twin node takes turns with it, as a yardstick of the host's speed. The twin cannot be the peer:
two emulator processes may differ by a tenth for as long as they live.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from lostwax_lab import wait
from lostwax_lab.bench import loads, turns
from lostwax_lab.bench.turns import Turns, Window
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.guests.variants import BULK_PAYLOAD_BYTES
from lostwax_lab.image import Image
from lostwax_lab.instance import COPY_TIMEOUT, Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.node import Node

CONTROLLERS = ("ahci", "nvme")
NATIVE_PHASES = ("native", "native_again")
PHASES = ("during", "after", *NATIVE_PHASES)
MODERATION = (
    "guest_io_threshold",
    "write_interval_ms",
    "suspend_interval_ms",
    "busy_share_percent",
)

_LEAST_IDLE_SECONDS = 2


@dataclass(frozen=True)
class Plan:
    controllers: tuple[str, ...] = CONTROLLERS
    rounds: int = 1
    seconds: int = 3
    """How long each load is measured on each side."""
    disk_mb_per_second: int = 250
    moderation: Mapping[str, int] = field(default_factory=dict)
    """Settings in place of the product's defaults."""


@dataclass(frozen=True)
class Round:
    """One deployment."""

    at_login: Json
    turns: dict[str, dict[str, Turns]]
    """By phase, and then by load."""
    idle: Window
    copy_seconds: float


@dataclass(frozen=True)
class Samples:
    recording: Json
    """The status at login of the deployment that recorded the boot profile."""
    rounds: dict[str, list[Round]]


def run(lab: Lab, image: Image, plan: Plan, say: Callable[[str], None]) -> Samples:
    first_logins: list[Json] = []
    rounds: dict[str, list[Round]] = {}
    for controller in dict.fromkeys(plan.controllers):
        hardware = Hardware(
            controller=controller,
            disk_bytes=image.roomy_disk_bytes,
            disk_bytes_per_second=plan.disk_mb_per_second * 10**6,
        )
        say(f"{controller}: deploying the twin")
        twin = Instance.deploy(lab.add_node(f"{controller}-twin", hardware), image)
        twin.wait_for_login()
        first_logins.append(twin.fresh_status())
        twin.wait_until_left()
        loads.prepare(twin)
        twin.node.ask_emulator("stop")

        node = lab.add_node(controller, hardware)
        for number in range(1, plan.rounds + 1):
            say(f"{controller}: round {number} of {plan.rounds}")
            rounds.setdefault(controller, []).append(_round(node, twin, image, plan, say))
        twin.node.undeploy()
    return Samples(first_logins[0], rounds)


def _round(
    node: Node, twin: Instance, image: Image, plan: Plan, say: Callable[[str], None]
) -> Round:
    node.blank()
    settings: Json = {f"lostwax_{name}": value for name, value in plan.moderation.items()}
    instance = Instance.deploy(node, image, **settings)
    instance.wait_for_login()
    at_login = instance.fresh_status()
    loads.prepare(instance)
    taken: dict[str, dict[str, Turns]] = {}

    def measure(phase: str) -> float:
        """Returns for how long the node was paused."""
        ours, native = node.virtualized(), twin.node.virtualized()
        if any(native) or ours != [phase == "during"] * len(ours):
            raise LabError(f"In the phase {phase!r}, SVM is on for {ours} and the twin's {native}.")
        os.sync()
        paused = 0.0
        with _left_alone(node), _left_alone(twin.node):
            for load in loads.LOADS:
                result = turns.measure(instance, twin, load, plan.seconds)
                taken.setdefault(phase, {})[load] = result
                paused += result.paused_seconds
                rates = (statistics.mean(side) / 10**6 for side in (result.ours, result.native))
                say("  {} {}: {:.1f} MB/s, the twin {:.1f}".format(phase, load, *rates))
        return paused

    paused = measure("during")
    idle = _idle_copy(instance)
    wait.until(lambda: instance.status()["completed"], "the copy to end", COPY_TIMEOUT)
    copy_seconds = time.monotonic() - node.powered_on_at() - paused
    instance.wait_until_left()
    measure("after")
    instance.reboot()
    for phase in NATIVE_PHASES:
        measure(phase)
    node.undeploy()
    return Round(at_login, taken, idle, copy_seconds)


def _idle_copy(instance: Instance) -> Window:
    """From when the copy has stopped standing back, until shortly before its data runs out.

    This comes after the loads, and so it also shows that the data outlasted them.
    """

    def nearly_done() -> Json | None:
        status = instance.status()
        return status if status["served_bytes"] >= BULK_PAYLOAD_BYTES else None

    time.sleep(instance.status()["moderation"]["suspend_interval_ms"] / 1000 + 1)
    first, began = instance.status(), time.monotonic()
    last = wait.until(nearly_done, "the copy to near its end", COPY_TIMEOUT)
    seconds = time.monotonic() - began
    if seconds < _LEAST_IDLE_SECONDS:
        raise LabError("The copy ran out of data before it was measured. Give fewer --seconds.")
    return Window(seconds, first, last)


@contextmanager
def _left_alone(node: Node) -> Iterator[None]:
    """Ironic's power sync hashes the BMC's password for seconds, on the cores that we measure."""
    node.lab.ironic.change("PUT", node.name, "/maintenance", {"reason": "benchmark"})
    yield
    node.lab.ironic.change("DELETE", node.name, "/maintenance")
