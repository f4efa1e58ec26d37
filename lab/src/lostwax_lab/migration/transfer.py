"""A transfer of the image service's, with the nodes' side done as the Ironic driver would do it."""

from collections.abc import Callable
from typing import Self

from lostwax_lab import wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import TransferError, WaitError
from lostwax_lab.lab import Lab
from lostwax_lab.machine.console import Console
from lostwax_lab.migration import resident
from lostwax_lab.migration.resident import Resident
from lostwax_lab.network import TENANT
from lostwax_lab.node import Node
from lostwax_lab.standalone import CREATOR

TIMEOUT = 600
FINAL_STATES = ("committed", "fit", "failed", "cancelled")
_CONSOLE_LINES = 25


def step_of(transfer: Json) -> str | None:
    step: str | None = (transfer["progress"] or {}).get("step")
    return step


def _set_tenant_mac(node: Node, mac: str) -> None:
    node.bmc.set_mac(TENANT.mac(node.spec.slot), mac)


class Transfer:
    """Of a running instance, which stays where it is: a checkpoint or a snapshot."""

    def __init__(self, lab: Lab, request: Json, consoles: list[Console]) -> None:
        self._images = lab.images
        self._consoles = consoles
        body = request | {"creator": CREATOR}
        self.created: Json = lab.images.request("POST", "/v1/transfers", body).json()
        self._path = f"/v1/transfers/{self.created['id']}"

    @staticmethod
    def of(instance: Resident, kind: str, **fields: object) -> "Transfer":
        request = {"kind": kind, "source": instance.id, **fields}
        return Transfer(instance.node.lab, request, [instance.console])

    def status(self) -> Json:
        return self._images.get(self._path)

    def cancel(self) -> None:
        self._images.request("POST", f"{self._path}/cancel")

    def _error(self, problem: str) -> TransferError:
        endings = [console.ending(_CONSOLE_LINES) for console in self._consoles]
        return TransferError("\n".join([problem, f"The service has: {self.status()}", *endings]))

    def wait_for(self, what: str, reached: Callable[[Json], bool]) -> Json:
        """Fails at once if the transfer can no longer get there."""

        def probe() -> Json | None:
            status = self.status()
            if reached(status):
                return status
            # After the commit, only the step still changes.
            state = status["state"]
            if state in FINAL_STATES and (state != "committed" or step_of(status) == "resumed"):
                raise self._error(f"The transfer is {state}, not {what}: {status['error']}")
            if state == "committed" and status["destination"]:
                error = self._images.deployment(status["destination"])["error"]
                if error:
                    raise self._error(f"The destination failed after the hand-over: {error}")
            return None

        try:
            return wait.until(probe, f"the transfer to be {what}", TIMEOUT)
        except WaitError as error:
            raise self._error(str(error)) from None

    def wait_for_state(self, state: str) -> Json:
        return self.wait_for(state, lambda status: bool(status["state"] == state))

    def wait_for_step(self, step: str) -> Json:
        return self.wait_for(f"at the step {step}", lambda status: step_of(status) == step)


class Move(Transfer):
    """A migration or a restore. The destination boots with the instance's MAC address."""

    def __init__(self, instance: Resident, destination: Node, request: Json) -> None:
        self._instance, self._source, self._destination = instance, instance.node, destination
        self._spare_mac = destination.tenant_mac
        super().__init__(destination.lab, request | {"node": destination.name}, [instance.console])
        _set_tenant_mac(destination, self._source.tenant_mac)
        self._console = resident.boot(destination, self.created["destination"])
        self._consoles.append(self._console)

    @classmethod
    def migrate(cls, instance: Resident, destination: Node, **fields: object) -> Self:
        return cls(instance, destination, {"kind": "migration", "source": instance.id, **fields})

    @classmethod
    def restore(cls, instance: Resident, destination: Node, checkpoint: str) -> Self:
        """`instance` is the checkpoint's original, which must have been revoked."""
        return cls(instance, destination, {"kind": "restore", "checkpoint": checkpoint})

    def finish(self) -> Json:
        """Wait until the instance runs at the destination, follow it, and switch the source off."""
        status = self.wait_for(
            "resumed", lambda now: now["state"] == "committed" and step_of(now) == "resumed"
        )
        self._instance.become(self._destination, status["destination"], self._console)
        if self._source.spec != self._destination.spec:
            self._source.bmc.reset("ForceOff")
            _set_tenant_mac(self._source, self._spare_mac)
        return status

    def undo(self, state: str) -> Json:
        """Wait until it ends with the instance still at the source, and free the destination."""
        status = self.wait_for_state(state)
        self._destination.bmc.reset("ForceOff")
        _set_tenant_mac(self._destination, self._spare_mac)
        self._images.discard(status["destination"])
        return status
