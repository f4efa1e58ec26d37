"""Cutting a node off on the management network: from everything, or from the rack alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.network import MANAGEMENT

_REVERSE_PATH_FILTER = Path(f"/proc/sys/net/ipv4/conf/{MANAGEMENT.name}/rp_filter")


@contextmanager
def unplugged(slot: int) -> Iterator[None]:
    MANAGEMENT.set_forwarding(slot, False)
    try:
        yield
    finally:
        MANAGEMENT.set_forwarding(slot, True)


@contextmanager
def unheard(slot: int) -> Iterator[None]:
    """Other nodes still reach it, but the rack's services neither hear it nor speak to it."""
    route = ("blackhole", f"{MANAGEMENT.address(slot)}/32")
    before = _REVERSE_PATH_FILTER.read_text()
    # The kernel then drops what comes from an address to which it has no route.
    _REVERSE_PATH_FILTER.write_text("1")
    host.run("ip", "route", "add", *route)
    try:
        yield
    finally:
        host.run("ip", "route", "delete", *route)
        _REVERSE_PATH_FILTER.write_text(before)
