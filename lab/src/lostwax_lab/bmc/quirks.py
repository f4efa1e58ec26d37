"""Ways in which real BMCs stray, and which a node's can be told to copy."""

from collections.abc import Iterable
from enum import StrEnum

from lostwax_lab.errors import LabError

SLOW_POWER_OFF_SECONDS = 35


class Quirk(StrEnum):
    REQUIRE_ETAG = "require-etag"
    """A PATCH of the boot override or of a MAC address without If-Match gets 428."""
    IGNORE_OVERRIDE = "ignore-override"
    """A boot override is accepted, and forgotten."""
    OVERRIDE_ONCE = "override-once"
    """A continuous override is accepted, and kept as a one-time one."""
    EXTRA_RESET = "extra-reset"
    """A start by the BMC takes a second reset, which uses up a one-time override."""
    SLOW_POWER_OFF = "slow-power-off"
    """The node runs on for a while after ForceOff."""
    MEDIA_UNDER_SYSTEMS = "media-under-systems"
    """Virtual media hang under the system alone, with another id."""
    MEDIA_UNDER_MANAGERS = "media-under-managers"
    """Virtual media hang under the manager alone, with another id."""
    FIXED_MAC = "fixed-mac"
    """No NIC's address can be changed."""


def parse(names: Iterable[object]) -> frozenset[Quirk]:
    quirks = set()
    for name in names:
        try:
            quirks.add(Quirk(str(name).lower().replace("_", "-")))
        except ValueError:
            raise LabError(f"There is no quirk {name!r}. There are: {', '.join(Quirk)}.") from None
    if {Quirk.MEDIA_UNDER_SYSTEMS, Quirk.MEDIA_UNDER_MANAGERS} <= quirks:
        raise LabError(
            "Virtual media can be under the system alone or the manager alone. Pick one."
        )
    return frozenset(quirks)
