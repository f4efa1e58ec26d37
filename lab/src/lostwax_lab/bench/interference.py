"""What the hypervisor and its copy cost a busy guest, against the same node without them."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lostwax_lab import wait
from lostwax_lab.bench import loads
from lostwax_lab.bench.loads import Window
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.guests.variants import BULK_PAYLOAD_BYTES
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT, Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.node import Node

CONTROLLERS = ("ahci", "nvme")
PHASES = ("during", "after", "native")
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
    rounds: int = 2
    seconds: int = 4
    """How long each load is measured."""
    disk_mb_per_second: int = 250
    moderation: Mapping[str, int] = field(default_factory=dict)
    """Settings in place of the product's defaults."""


@dataclass(frozen=True)
class Round:
    """One deployment, and then one native boot of the disk that it filled."""

    at_login: Json
    windows: dict[str, dict[str, Window]]
    """By phase, and then by load."""
    idle: Window
    copy_seconds: float


@dataclass(frozen=True)
class Samples:
    recording: Json
    """The status at login of the deployment that recorded the boot profile."""
    rounds: dict[str, list[Round]]


def run(lab: Lab, image: Image, plan: Plan, say: Callable[[str], None]) -> Samples:
    nodes = {
        controller: lab.add_node(
            controller,
            Hardware(
                controller=controller,
                disk_bytes=image.roomy_disk_bytes,
                disk_bytes_per_second=plan.disk_mb_per_second * 10**6,
            ),
        )
        for controller in dict.fromkeys(plan.controllers)
    }
    say("Deploying once, to record the image's boot profile.")
    samples = Samples(_record(nodes[plan.controllers[0]], image), {name: [] for name in nodes})
    for controller, node in nodes.items():
        for number in range(1, plan.rounds + 1):
            say(f"{controller}, round {number} of {plan.rounds}")
            samples.rounds[controller].append(_round(node, image, plan, say))
    return samples


def _record(node: Node, image: Image) -> Json:
    instance = Instance.deploy(node, image)
    instance.wait_for_login()
    status = instance.fresh_status()
    wait.until(
        lambda: node.lab.images.get(f"/v1/images/{status['image']}")["profile_bytes"],
        "the boot profile",
        COPY_TIMEOUT,
    )
    node.undeploy()
    return status


def _round(node: Node, image: Image, plan: Plan, say: Callable[[str], None]) -> Round:
    node.blank()
    settings = {f"lostwax_{name}": value for name, value in plan.moderation.items()}
    instance = Instance.deploy(node, image, None, True, **settings)
    instance.wait_for_login()
    at_login = instance.fresh_status()
    loads.prepare(instance)
    windows: dict[str, dict[str, Window]] = {}

    def measure(phase: str) -> None:
        if node.virtualized() != [phase == "during"] * node.spec.hardware.cpus:
            raise LabError(f"In the phase {phase!r}, SVM is on for: {node.virtualized()}.")
        windows[phase] = {load: loads.measure(instance, load, plan.seconds) for load in loads.LOADS}
        rates = (f"{load} {window.rate / 10**6:.1f}" for load, window in windows[phase].items())
        say(f"  {phase}: {', '.join(rates)} MB/s")

    measure("during")
    idle = _idle_copy(instance)
    wait.until(lambda: instance.status()["completed"], "the copy to end", COPY_TIMEOUT)
    copy_seconds = time.monotonic() - node.powered_on_at()
    instance.wait_until_left()
    os.sync()
    measure("after")
    _boot_natively(instance)
    measure("native")
    node.undeploy()
    return Round(at_login, windows, idle, copy_seconds)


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
    return Window(seconds, 0, first, last)


def _boot_natively(instance: Instance) -> None:
    instance.node.shut_down(BOOT_TIMEOUT)
    os.sync()
    instance.console = instance.console.from_now()
    instance.node.bmc.reset("On")
    instance.wait_for_login()
