"""What a live migration costs the guest, against QEMU's own migration of the same guest."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lostwax_lab.bench.migrate import exits, peer, report
from lostwax_lab.bench.migrate.report import Sample
from lostwax_lab.clients.http import Json
from lostwax_lab.image import Image
from lostwax_lab.instance import Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.migration.resident import Resident
from lostwax_lab.migration.transfer import Move
from lostwax_lab.migration.witness import Witness
from lostwax_lab.node import Node
from lostwax_lab.standalone import import_image

_PING_PERIOD = 0.01
_LIGHT_LOAD = (
    "memcheck /tmp/memory 16 256 > /tmp/memory.log 2>&1 & "
    "until grep -qs pass /tmp/memory.log; do sleep 0.2; done"
)
_END_LOAD = "killall memcheck; while pidof memcheck; do sleep 0.2; done; grep whole /tmp/memory.log"


@dataclass(frozen=True)
class Plan:
    runs: int = 3
    memory_mib: int = 1024
    load_seconds: int = 20


QUICK = Plan(runs=2, memory_mib=384, load_seconds=5)


class Side:
    """A guest and two nodes. Between its turns the emulator holds it, so that it costs no CPU."""

    def __init__(self, instance: Instance, spare: Node) -> None:
        self.instance, self._spare = instance, spare
        self.samples: list[Sample] = []
        instance.wait_for_ssh()
        instance.node.ask_emulator("stop")

    @contextmanager
    def turn(self) -> Iterator[Instance]:
        os.sync()
        self.instance.node.ask_emulator("cont")
        self.instance.run("true")
        yield self.instance
        self.instance.node.ask_emulator("stop")

    def _move(self, destination: Node) -> tuple[float, int, int]:
        """Its own count of the pause's milliseconds and bytes, and of all memory that it sent."""
        account = peer.migrate(self.instance, destination)
        return account["downtime"], account["ram"]["downtime-bytes"], account["ram"]["transferred"]

    def migrate(self) -> Sample:
        with self.turn() as instance:
            source, destination = instance.node, self._spare
            with Witness(instance.address, [source, destination], True, _PING_PERIOD) as pinger:
                began = time.monotonic()
                account = self._move(destination)
                seconds = time.monotonic() - began
                pinger.wait_for_answer()
        self._spare = source
        longest, at_move = pinger.longest_gap() * 1000, pinger.gap_at_move() * 1000
        self.samples.append(Sample(longest, at_move, *account, seconds))
        return self.samples[-1]


class Ours(Side):
    instance: Resident

    def _move(self, destination: Node) -> tuple[float, int, int]:
        self.instance.fresh_status()
        done = Move.migrate(self.instance, destination).finish()
        progress = done["progress"]
        return progress["paused_ms"], progress["paused_bytes"], progress["memory_sent_bytes"]


def run(lab: Lab, image: Image, plan: Plan, say: Callable[[str], None]) -> Json:
    hardware = Hardware(memory_mib=plan.memory_mib, disk_bytes=320 * MIB, tenant_nic="e1000e")
    first, second = (lab.add_machine(f"ours-{name}", hardware) for name in "ab")
    say("Deploying the guest, and booting it once more with no hypervisor.")
    instance = Resident.create(first, import_image(lab, image))
    instance.settle()
    ours = Ours(instance, second)
    first, second = (lab.add_machine(f"qemu-{name}", peer.hardware(hardware)) for name in "ab")
    sides = {"ours": ours, "qemu": Side(peer.boot(first, second, image), second)}

    for number in range(plan.runs + 1):
        for name, side in sides.items():
            if number == 1:
                with side.turn() as guest:
                    guest.run(_LIGHT_LOAD)
            sample = side.migrate()
            say(f"{number}/{plan.runs} {name}: {sample}")
    for side in sides.values():
        with side.turn() as guest:
            guest.run(_END_LOAD)

    say("Counting exits under network and disk load.")
    lab.publish(image.path, "download")
    with ours.turn():
        counts = exits.measure(instance, "download", plan.load_seconds)
    return report.summarize(ours.samples, sides["qemu"].samples, counts, plan.memory_mib * MIB)
