"""A board or a VM of a running base server."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING

from lostwax_lab import wait
from lostwax_lab.boards.api import SlotApi
from lostwax_lab.boards.spec import SlotSpec
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import NotRunningError
from lostwax_lab.machine.console import Console
from lostwax_lab.network import TENANT

if TYPE_CHECKING:
    from lostwax_lab.boards.base import Base


class Slot:
    """It answers to the same names as a `Node`, where those make sense."""

    def __init__(self, base: "Base", spec: SlotSpec) -> None:
        self.base = base
        self.lab = base.lab
        self.spec = spec
        self.name = base.spec.full_name(spec)
        self.console = Console(base.spec.console_log(spec))
        self._runtime = base.spec.runtime / "slots" / spec.name

    @property
    def bmc(self) -> SlotApi:
        return SlotApi(self.base.spec, self.spec.name)

    @property
    def tenant_mac(self) -> str:
        """As the base has it now."""
        return str(self.bmc.nic()["MACAddress"])

    @property
    def tenant_address(self) -> IPv4Address:
        return TENANT.address_of(self.tenant_mac, self.spec.place)

    def record(self) -> Json:
        """What Ironic knows of it, once it is enrolled."""
        return self.lab.ironic.node(self.name)

    def undeploy(self) -> None:
        self.lab.ironic.undeploy(self.name)

    def shut_down(self, timeout: float) -> None:
        """Press the power button, and wait for the guest to act on it."""
        self.bmc.reset("GracefulShutdown")
        wait.until(lambda: not self.bmc.powered(), f"{self.name} to power off", timeout)

    def clear(self) -> None:
        """End the tenancy without Ironic: power off, and delete the volume."""
        self.bmc.reset("ForceOff")
        if volume := self.bmc.volume():
            self.bmc.request("DELETE", volume)

    def backend_pid(self) -> int | None:
        """Here and below, as the lab's services see it."""
        return self._recorded(self._runtime / "backend.pid")

    def channel_pid(self) -> int | None:
        return self._recorded(self._runtime / "channel.pid")

    def tables_pid(self) -> int | None:
        return self._recorded(self._runtime / "tables.pid")

    def emulator_pid(self) -> int | None:
        folder = self.base.spec.card_runtime(self.spec) if self.spec.is_board else self._runtime
        return self._recorded(folder / "qemu.pid")

    def _recorded(self, file: Path) -> int | None:
        words = file.read_text().split() if file.exists() else []
        return int(words[0]) if words and self.lab.is_alive(int(words[0])) else None

    def kill_backend(self) -> None:
        """With SIGKILL. Returns once it is dead, which may be before the base starts another."""
        if not (pid := self.backend_pid()):
            raise NotRunningError(f"{self.name} has no back end. Power it on first.")
        self.lab.kill(pid)
