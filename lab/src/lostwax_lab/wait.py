"""Waiting for events."""

import time
from collections.abc import Callable
from typing import TypeVar

from lostwax_lab.errors import WaitError

T = TypeVar("T")


def until(probe: Callable[[], T | None], what: str, timeout: float, interval: float = 0.25) -> T:
    """Poll `probe` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() >= deadline:
            raise WaitError(f"Gave up after {timeout:.0f} s of waiting for {what}.")
        time.sleep(interval)
    return result
