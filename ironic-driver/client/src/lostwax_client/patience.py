"""Wait for transfers and provision states, with progress on standard error."""

import math
import time
from collections.abc import Callable, Sequence
from typing import TextIO

from lostwax_client import watch
from lostwax_client.job import Job
from lostwax_client.transfer import Transfer
from lostwax_client.watch import Exit

_EXITS = {"done": Exit.DONE, "fit": Exit.DONE, "failed": Exit.FAILED, "cancelled": Exit.HELD}


class Patience:
    """One command's waits, which share its time limit."""

    def __init__(self, stream: TextIO, interval: float, timeout: float | None) -> None:
        self._stream = stream
        self._interval = interval
        self._deadline = time.monotonic() + (timeout or math.inf)

    def say(self, line: str) -> None:
        """Print a line of progress."""
        print(line, file=self._stream, flush=True)

    def pause(self) -> bool:
        """Sleep until the next look, or return ``False`` if the time is up."""
        left = self._deadline - time.monotonic()
        if left > 0:
            time.sleep(min(self._interval, left))
        return left > 0

    def follow(
        self, jobs: Sequence[Job], is_enough: Callable[[Transfer], bool] = lambda _: False
    ) -> list[Transfer]:
        """Return the transfers once each has ended or ``is_enough``, or when the time is up."""
        said: set[str] = set()
        with watch.display(self._stream) as live:
            while True:
                transfers = [job.look() for job in jobs]
                rows = [
                    (job.node.name, each.percent, each.summary)
                    for job, each in zip(jobs, transfers, strict=True)
                ]
                said = watch.show(live, self._stream, rows, said)
                if all(is_enough(each) or not each.is_open for each in transfers):
                    return transfers
                if not self.pause():
                    return transfers


def exit_of(transfer: Transfer) -> Exit:
    """Return the exit code of a command that has waited for this transfer."""
    return _EXITS.get(transfer.state, Exit.TIMED_OUT)
