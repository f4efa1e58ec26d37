"""Showing a deployment as it happens."""

import time

import rich.console
import rich.progress

from lostwax_lab import wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import DeployError, WaitError
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB

POWER_ON = "power on"
HYPERVISOR = "the hypervisor is running"
BOOTING = "OS booting"
COPIED = "100% of the image is copied"
LEFT = "the hypervisor has left"

_INTERVAL = 1
_PLAIN_STEP = 20
"""Where no bar can be drawn, the percentage between two lines of progress."""


def _percent(status: Json) -> int:
    if status["completed"]:
        return 100
    return int(status["hypervisor"]["percent"]) if status["hypervisor"] else 0


class Timeline:
    """Prints each event once, under a progress bar, until the hypervisor has left."""

    def __init__(self, instance: Instance, out: rich.console.Console, expect: str | None) -> None:
        self._instance = instance
        self._out = out
        self._expect = expect
        self._began = time.monotonic()
        self._percent = 0
        self._seen: set[str] = set()
        self._progress = rich.progress.Progress(
            rich.progress.TextColumn("  copying"),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.DownloadColumn(binary_units=True),
            rich.progress.TransferSpeedColumn(),
            rich.progress.TimeRemainingColumn(),
            console=out,
            refresh_per_second=2,
            disable=not out.is_terminal,
        )
        self._bar = self._progress.add_task("copy", visible=False)

    def follow(self, timeout: float, expect_timeout: float = BOOT_TIMEOUT) -> None:
        """Wait for the hypervisor to leave, and then for the expected text if it is still due."""
        try:
            with self._progress:
                wait.until(self._has_left, "the hypervisor to leave", timeout, _INTERVAL)
            what = f"{self._expect!r} on the console"
            wait.until(self._shows_expected, what, expect_timeout, _INTERVAL)
        except WaitError as error:
            raise WaitError(f"{error} {self._instance.console.ending()}") from None

    def _say(self, event: str, text: str | None = None) -> None:
        if event not in self._seen:
            self._seen.add(event)
            self._out.print(f"{time.monotonic() - self._began:4.0f} s  {text or event}")

    def _has_left(self) -> bool:
        instance = self._instance
        active = instance.raise_if_failed()["provision_state"] == "active"
        if not instance.find_id():
            return False
        status = instance.status()
        if active and status["error"]:
            raise DeployError(f"The hypervisor stopped: {status['error']}")
        if instance.node.bmc.powered():
            self._say(POWER_ON)
        elif active:
            raise DeployError(f"The node powered off mid-copy. {instance.console.ending()}")
        self._percent = _percent(status)
        if report := status["hypervisor"]:
            self._say(HYPERVISOR)
            if report["stage"] == "os" or active:
                self._say(BOOTING)
            self._show_copy(status, report)
        self._shows_expected()
        if active and instance.has_left(status):
            self._say(LEFT)
        return LEFT in self._seen

    def _shows_expected(self) -> bool:
        console = self._instance.console.text()
        if LOGIN_PROMPT in console:
            self._say("login", f"login reached with {self._percent}% of the image copied")
        if self._expect and self._expect not in console:
            return False
        if self._expect and self._expect != LOGIN_PROMPT:
            self._say("expected", f"the console shows {self._expect!r}")
        return True

    def _show_copy(self, status: Json, report: Json) -> None:
        total = report["total_bytes"]
        filled = total if status["completed"] else report["filled_bytes"]
        self._progress.update(self._bar, completed=filled, total=total, visible=total > 0)
        step = self._percent // _PLAIN_STEP
        if status["completed"]:
            self._say(COPIED)
        elif step and self._percent < 100 and not self._out.is_terminal:
            self._say(f"step {step}", f"copying: {self._percent}% of {total // MIB} MiB")
        if report["stall"]:
            self._say("stall", f"stalled: waiting for the {report['stall']}")
        else:
            self._seen.discard("stall")
