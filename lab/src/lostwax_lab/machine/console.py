"""Reading a node's serial console from its log."""

import re
from pathlib import Path

from lostwax_lab import wait
from lostwax_lab.errors import GuestError, WaitError

LOGIN_PROMPT = "login:"
HYPERVISOR_ERROR = "lostwax: error:"
_KERNEL_PANIC = "end Kernel panic"

_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(output: bytes) -> str:
    """Console output without its terminal controls, and so safe to print."""
    return _CONTROLS.sub("", output.decode(errors="replace"))


class Console:
    """What a node has printed from some moment on."""

    def __init__(self, log: Path, start: int = 0) -> None:
        self.log = log
        self._start = start

    def from_now(self) -> "Console":
        return Console(self.log, self.log.stat().st_size)

    def text(self) -> str:
        with self.log.open("rb") as file:
            file.seek(self._start)
            return plain(file.read())

    def lines_with(self, text: str) -> list[str]:
        return [line for line in self.text().splitlines() if text in line]

    def ending(self, count: int = 8) -> str:
        """The last lines and the log's path, for an error message."""
        lines = [line for line in self.text().splitlines() if line.strip()][-count:]
        quoted = "".join(f"\n  | {line}" for line in lines or ["(nothing)"])
        return f"The console ({self.log}) ends with:{quoted}"

    def wait_for(self, text: str, timeout: float) -> None:
        def shown() -> bool:
            console = self.text()
            if text not in console and _KERNEL_PANIC in console:
                raise GuestError(f"The guest's kernel panicked. {self.ending()}")
            return text in console

        try:
            wait.until(shown, f"{text!r} on the console", timeout, 0.1)
        except WaitError as error:
            raise WaitError(f"{error} {self.ending()}") from None
