"""Booting a node into the hypervisor's check mode, and reading its report."""

import re
from dataclasses import dataclass
from typing import Self

from lostwax_ironic import iso
from lostwax_lab import paths, wait
from lostwax_lab.errors import LabError, WaitError
from lostwax_lab.machine.console import HYPERVISOR_ERROR
from lostwax_lab.node import Node

_TIMEOUT = 300
_PART = re.compile(r"lostwax: check: (\w+) (.*?): (?:supported|not supported \((.*)\))$", re.M)
_VERDICT = re.compile(r"lostwax: check: this machine is (not )?supported")


@dataclass(frozen=True)
class Part:
    kind: str
    name: str
    supported: bool
    reason: str | None


@dataclass(frozen=True)
class Report:
    supported: bool
    parts: list[Part]

    @classmethod
    def parse(cls, console: str) -> Self | None:
        """None until the report is whole."""
        if not (verdict := _VERDICT.search(console)):
            return None
        parts = [
            Part(kind, name, not why, why or None) for kind, name, why in _PART.findall(console)
        ]
        return cls(not verdict[1], parts)


def run(node: Node) -> Report:
    """The node must be off, and is off again afterwards."""
    media = node.lab.state.run / "check.iso"
    media.write_bytes(iso.build(paths.hypervisor(), "version = 1\nmode = check\n"))
    console = node.console.from_now()

    def report() -> Report | None:
        if stopped := console.lines_with(HYPERVISOR_ERROR):
            raise LabError(f"The check stopped: {stopped[0]}")
        return Report.parse(console.text())

    node.bmc.insert(node.lab.publish(media, media.name))
    try:
        node.bmc.set_override("Cd", "Once")
        node.bmc.reset("On")
        return wait.until(report, "the hypervisor's report", _TIMEOUT)
    except WaitError as error:
        raise WaitError(f"{error} {console.ending()}") from None
    finally:
        node.bmc.reset("ForceOff")
        node.bmc.eject()
