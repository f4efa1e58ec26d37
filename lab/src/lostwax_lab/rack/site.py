"""What a service needs of the lab that it is started in."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from lostwax_lab.clients.ironic import Ironic
from lostwax_lab.paths import StateDir


class Site(Protocol):
    """`Lab` is one, and describes each of these."""

    state: StateDir
    ironic: Ironic

    def services(self) -> dict[str, bool]: ...

    def check_services(self) -> None: ...

    def add_service(
        self,
        name: str,
        command: Sequence[object],
        environment: Mapping[str, str] | None = None,
        inherited: Sequence[int] = (),
    ) -> None: ...

    def remove_service(self, name: str) -> None: ...

    def service_stopped(self, name: str, *others: str) -> AbstractContextManager[None]: ...
