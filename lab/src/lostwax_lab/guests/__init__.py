"""Guest disk images for the lab, built on demand from Debian's packages.

`small` boots in seconds and serves most tests. `debian` is a stock cloud image. The others
are variants of `small`.
"""

from lostwax_lab.guests.catalog import NAMES, ensure, is_built
from lostwax_lab.guests.commands import GuestBuildError

__all__ = ["NAMES", "GuestBuildError", "ensure", "is_built"]
