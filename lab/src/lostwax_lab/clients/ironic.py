"""Ironic's API."""

from collections.abc import Callable
from http import HTTPStatus

from lostwax_lab import network, wait
from lostwax_lab.clients.http import Client, Json
from lostwax_lab.errors import ApiError, DeployError

_VERSION = "1.110"
"""The first that can abort a deployment."""


class Ironic(Client):
    def __init__(self, token: Callable[[], str] | None = None) -> None:
        headers = {"X-OpenStack-Ironic-API-Version": _VERSION}
        super().__init__("Ironic", network.IRONIC_PORT, headers, token)

    def has_conductor(self) -> bool:
        return bool(self.get("/v1/drivers")["drivers"])

    def node(self, node: str) -> Json:
        return self.get(f"/v1/nodes/{node}")

    def change(self, method: str, node: str, path: str = "", body: object = None) -> None:
        """Send a request that needs the node's lock, which a periodic task may be holding."""

        def accepted() -> bool:
            try:
                self.request(method, f"/v1/nodes/{node}{path}", body)
            except ApiError as error:
                if error.status == HTTPStatus.CONFLICT:
                    return False
                raise
            return True

        wait.until(accepted, f"Ironic to unlock node {node}", timeout=120, interval=0.5)

    def set_field(self, node: str, field: str, value: object) -> None:
        self.change("PATCH", node, body=[{"op": "add", "path": f"/{field}", "value": value}])

    def provision(self, node: str, verb: str, **options: object) -> None:
        self.change("PUT", node, "/states/provision", {"target": verb, **options})

    def undeploy(self, node: str) -> None:
        if self.node(node)["provision_state"] != "available":
            self.provision(node, "deleted")
            self.wait_for_state(node, "available")

    def wait_for_state(self, node: str, state: str, timeout: float = 120) -> Json:
        """Wait for a provision state, but not past a failure."""

        def reached() -> Json | None:
            record = self.node(node)
            if record["provision_state"] == state and not record["reservation"]:
                return record
            if record["last_error"] and not record["reservation"]:
                raise DeployError(
                    f"Ironic left {record['name']} in {record['provision_state']!r}, "
                    f"not {state!r}: {record['last_error']}"
                )
            return None

        return wait.until(reached, f"node {node} to be {state}", timeout, interval=0.5)
