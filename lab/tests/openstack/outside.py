"""A process that stays in the host's network when the tests enter the lab's."""

from multiprocessing.managers import BaseManager

from lostwax_lab import host

from .dashboard import Dashboard


class Sockets:
    def listening_at(self, port):
        """The addresses at which the host takes TCP connections to a port."""
        lines = host.run(
            "ss", "--no-header", "--listening", "--tcp", "--numeric", f"sport = {port}"
        )
        return [line.split()[3] for line in lines.splitlines()]


class Outside(BaseManager):
    """Makes objects of these classes there, and passes calls on to them."""


Outside.register("Dashboard", Dashboard)
Outside.register("Sockets", Sockets)
