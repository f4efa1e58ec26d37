"""Showing a deployment as it happens."""

import time

import rich.console
import rich.progress

from lostwax_lab import wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import DeployError, WaitError
from lostwax_lab.instance import Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.spec import MIB

POWER_ON = "power on"
HYPERVISOR = "the hypervisor is running"
BOOTING = "OS booting"
COPIED = "100% of the image is copied"
LEFT = "the hypervisor has left"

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

    def follow(self, timeout: float) -> None:
        with self._progress:
            try:
                wait.until(self._step, "the deployment", timeout, interval=0.5)
            except WaitError:
                missing = f"{self._expect!r} on the console" if LEFT in self._seen else "it to end"
                raise WaitError(
                    f"The deployment ran for {timeout:.0f} s, and we were still waiting for "
                    f"{missing}. {self._instance.console.ending()}"
                ) from None

    def _say(self, event: str, text: str | None = None) -> None:
        if event not in self._seen:
            self._seen.add(event)
            self._out.print(f"{time.monotonic() - self._began:6.1f} s  {text or event}")

    def _step(self) -> bool:
        instance = self._instance
        active = instance.raise_if_failed()["provision_state"] == "active"
        if not instance.find_id():
            return False
        status = instance.status()
        powered = instance.node.bmc.powered()
        if powered:
            self._say(POWER_ON)
        if report := status["hypervisor"]:
            self._say(HYPERVISOR)
            if report["stage"] == "os" or active:
                self._say(BOOTING)
            self._show_copy(status, report)
        console = instance.console.text()
        if LOGIN_PROMPT in console:
            self._say("login", f"login reached with {_percent(status)}% of the image copied")
        expected = not self._expect or self._expect in console
        if expected and self._expect not in (None, LOGIN_PROMPT):
            self._say("expected", f"the console shows {self._expect!r}")
        if LEFT not in self._seen and active and powered and instance.has_left(status):
            self._say(LEFT)
        if LEFT in self._seen and expected:
            return True
        if active and not powered:
            raise DeployError(f"The node powered itself off too early. {instance.console.ending()}")
        return False

    def _show_copy(self, status: Json, report: Json) -> None:
        total = report["total_bytes"]
        filled = total if status["completed"] else report["filled_bytes"]
        self._progress.update(self._bar, completed=filled, total=total, visible=total > 0)
        step = _percent(status) // _PLAIN_STEP
        if status["completed"]:
            self._say(COPIED)
        elif step and _percent(status) < 100 and not self._out.is_terminal:
            self._say(f"step {step}", f"copying: {_percent(status)}% of {total // MIB} MiB")
        if report["stall"]:
            self._say("stall", f"stalled: waiting for the {report['stall']}")
        else:
            self._seen.discard("stall")
