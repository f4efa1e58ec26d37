"""Guest disk images for the lab, built on demand from Debian's packages.

`small` boots in seconds and serves most tests. `debian` is a stock cloud image. The others
are variants of `small`. `agent()` is no disk, but the ramdisk of Ironic's own agent.
"""

from lostwax_lab.guests.catalog import NAMES, ensure, is_built
from lostwax_lab.guests.commands import GuestBuildError
from lostwax_lab.guests.ironic_agent import Agent, agent

__all__ = ["NAMES", "Agent", "GuestBuildError", "agent", "ensure", "is_built"]
