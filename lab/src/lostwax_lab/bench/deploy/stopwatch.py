"""Times one deployment from outside, in the same way whoever does it."""

import itertools
import re
import time
from dataclasses import dataclass, field

from lostwax_lab import wait
from lostwax_lab.errors import WaitError
from lostwax_lab.instance import Instance, config_drive
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.node import Node

# A phase has the name of the mark that ends it.
POWER_ON = "request_to_power_on"
HYPERVISOR = "firmware_to_hypervisor"
LOADER = "start_hypervisor"
KERNEL = "load_kernel"
AGENT = "start_agent"
WRITTEN = "write_image"
REBOOT = "finish_and_reboot"
LOGIN = "boot_to_login"

_TIMEOUT = 1800
_CONSOLE_INTERVAL = 0.1
_IRONIC_INTERVAL = 1
_ON_THE_CONSOLE = {
    HYPERVISOR: re.compile("lostwax: "),
    LOADER: re.compile("starting the boot loader"),
    KERNEL: re.compile("the OS has taken over from the firmware"),
    LOGIN: re.compile(f"(?<!agent) {LOGIN_PROMPT}"),
}


@dataclass
class Run:
    """Seconds from the request to each mark that was reached."""

    marks: dict[str, float] = field(default_factory=dict)

    @property
    def total(self) -> float:
        return self.marks[LOGIN]

    @property
    def phases(self) -> dict[str, float]:
        ordered = sorted(self.marks.items(), key=lambda mark: mark[1])
        return {
            name: end - start for (_, start), (name, end) in itertools.pairwise([("", 0), *ordered])
        }


class Stopwatch:
    """Making one sends the request. The node's instance_info must be ready."""

    def __init__(self, node: Node) -> None:
        self.run = Run()
        self.instance = Instance(node, node.console.from_now())
        self._node = node
        self._was_off = not node.bmc.powered()
        self._next_look = 0.0
        drive = config_drive(node, node.name)
        self._began = time.monotonic()
        node.lab.ironic.provision(node.spec.uuid, "active", configdrive=drive)

    def reaches(self, mark: str, timeout: float) -> bool:
        try:
            return wait.until(lambda: mark in self._look(), mark, timeout, _CONSOLE_INTERVAL)
        except WaitError:
            return False

    def wait_for(self, mark: str) -> None:
        if not self.reaches(mark, _TIMEOUT):
            raise WaitError(f"{mark} took over {_TIMEOUT} s. {self.instance.console.ending()}")

    def _look(self) -> dict[str, float]:
        marks, now = self.run.marks, time.monotonic() - self._began
        console = self.instance.console.text()
        for mark, pattern in _ON_THE_CONSOLE.items():
            if mark not in marks and pattern.search(console):
                marks[mark] = now
        self._look_at_power()
        # Asking Ironic takes CPU time from the emulator, so it is done less often.
        if now >= self._next_look:
            self._next_look = now + _IRONIC_INTERVAL
            step = self.instance.raise_if_failed()["deploy_step"] or {}
            if step.get("step") == "write_image":
                marks.setdefault(AGENT, now)
            elif AGENT in marks:
                marks.setdefault(WRITTEN, now)
        return marks

    def _look_at_power(self) -> None:
        try:
            powered_on = self._node.powered_on_at() - self._began
        except (FileNotFoundError, ValueError):
            return  # Never yet, or the BMC is just writing it down.
        marks = self.run.marks
        if powered_on > 0 and self._was_off:
            marks.setdefault(POWER_ON, powered_on)
        if powered_on > marks.get(POWER_ON, 0):
            marks.setdefault(REBOOT, powered_on)
