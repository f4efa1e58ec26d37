"""A second image service, on a host of its own."""

from contextlib import suppress
from xmlrpc.client import ServerProxy

from lostwax_lab import network, wait
from lostwax_lab.clients.images import Images
from lostwax_lab.errors import NotRunningError
from lostwax_lab.paths import StateDir
from lostwax_lab.rack.services import SECOND_REPLICA

_START_TIMEOUT = 120


class SecondReplica:
    def __init__(self, supervisor: ServerProxy, state: StateDir) -> None:
        self.images = Images(state.token.read_text(), network.SECOND_IMAGES_PORT)
        self._supervisor = supervisor
        self._log = state.log(SECOND_REPLICA)
        self._has_host = False

    def start(self) -> None:
        def answering() -> bool:
            with suppress(NotRunningError):
                return self.images.request("GET", "/healthz").ok
            return False

        self._set_host(present=True)
        self._supervisor.start(SECOND_REPLICA)
        wait.until(answering, f"the second replica to answer (see {self._log})", _START_TIMEOUT)

    def kill(self) -> None:
        """As if its host had lost power."""
        self._supervisor.stop(SECOND_REPLICA)
        self._set_host(present=False)

    def _set_host(self, present: bool) -> None:
        if present != self._has_host:
            network.MANAGEMENT.set_host(network.SECOND_HOST, present)
            self._has_host = present
