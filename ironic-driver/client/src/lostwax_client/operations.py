"""What the operator's commands ask of Ironic's and Nova's APIs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import urlencode

from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException
from osc_lib.exceptions import CommandError

from lostwax_client import api
from lostwax_client.checked import printable, text
from lostwax_client.fence import Fence
from lostwax_client.transfer import Transfer

# The first that runs service steps without the agent.
_IRONIC_VERSION = "1.108"
# Up to 2.33, Nova answers only after its checks, and so says why it refuses.
_NOVA_VERSION = "2.25"
_CHECKPOINTS = "/drivers/lostwax/vendor_passthru/checkpoints"
_FIELDS = (
    *("uuid", "name", "instance_uuid", "instance_info", "properties", "extra", "last_error"),
    *("provision_state", "reservation", "retired", "owner", "lessee", "resource_class"),
    *("driver", "power_state"),
)


class Missing(CommandError):
    """What a call is about does not exist, or is hidden from this user."""


@dataclass(frozen=True)
class Node:
    """A node, as an operator sees it."""

    uuid: str
    name: str
    state: str
    instance_uuid: str | None
    resource_class: str | None
    last_error: str | None
    transfer: Transfer | None
    fence: Fence | None
    driver: str
    extra: Mapping[str, Any]
    instance_info: Mapping[str, Any]
    has_failed: bool
    is_off: bool
    is_locked: bool
    is_novas: bool
    is_resident: bool
    is_retired: bool

    @classmethod
    def from_json(cls, node: Any) -> Self:
        """Read the API's form."""
        status = node["properties"].get("lostwax_status")
        status = status if isinstance(status, dict) else {}
        return cls(
            uuid=printable(node["uuid"]),
            name=printable(node["name"] or node["uuid"]),
            state=printable(node["provision_state"]),
            instance_uuid=text(node["instance_uuid"]),
            resource_class=text(node["resource_class"]),
            last_error=text(node["last_error"]),
            transfer=Transfer.of(node),
            fence=Fence.of(status),
            driver=printable(node["driver"]),
            extra=node["extra"],
            instance_info=node["instance_info"],
            has_failed=status.get("state") == "failed",
            is_off=node["power_state"] == "power off",
            is_locked=bool(node["reservation"]),
            is_novas="nova_host_id" in node["instance_info"],
            is_resident=status.get("policy") == "resident",
            is_retired=node["retired"],
        )

    @property
    def is_board(self) -> bool:
        """Tell whether it is a base server's slot."""
        return self.driver == "lostwax-board"


class Operations:
    """The calls. Each raises a ``CommandError`` when it fails."""

    _RIGHTS = "use the admin role in the system scope"

    def __init__(self, ironic: api.Ironic, nova: Any) -> None:
        """``nova`` is a connection, which is not used until an instance turns out to be Nova's."""
        self._ironic = ironic
        self._nova = nova

    def node(self, name: str) -> Node:
        """Look up a node by its name, its UUID or its instance's."""
        return Node.from_json(self._ironic.node(name, _FIELDS)[0])

    def has_node(self, name: str) -> bool:
        """Tell whether there is such a node."""
        try:
            self.node(name)
        except api.NoSuchNode:
            return False
        return True

    def nodes(self, fields: Sequence[str], **query: str) -> list[Any]:
        """Return some fields of every node that fits."""
        return [node for node, _ in self._ironic.nodes(fields, **query)]

    def all_nodes(self) -> list[Node]:
        """Return all that the caller may see."""
        return [Node.from_json(each) for each in self.nodes(_FIELDS)]

    def find(self, collection: str, **query: str) -> list[Any]:
        """Return the first page of a collection such as ``ports``."""
        path = f"/{collection}?{urlencode(query)}"
        return list(self._ask(f"list {collection}", "GET", path, None).json()[collection])

    def create(self, collection: str, fields: Mapping[str, object]) -> None:
        """Add to a collection. A field that is ``None`` is left to Ironic."""
        given = {name: value for name, value in fields.items() if value is not None}
        self._ask(f"add to its {collection}", "POST", f"/{collection}", given)

    def provision(self, node: Node, target: str, **more: object) -> None:
        """Ask for a provision state."""
        path = f"/nodes/{node.uuid}/states/provision"
        self._ask(f"{target} {node.name}", "PUT", path, {"target": target, **more})

    def run_step(self, node: Node, step: str, arguments: Mapping[str, object]) -> None:
        """Start one of the driver's service steps."""
        given = {name: value for name, value in arguments.items() if value is not None}
        steps = [{"interface": "deploy", "step": step, "args": given}]
        self.provision(node, "service", service_steps=steps, disable_ramdisk=True)

    def change(self, node: Node, fields: Mapping[str, object]) -> None:
        """Set fields by their paths. ``None`` removes one."""
        patch = [
            {"op": "remove", "path": f"/{path}"}
            if value is None
            else {"op": "add", "path": f"/{path}", "value": value}
            for path, value in fields.items()
        ]
        self._ask(f"change {node.name}", "PATCH", f"/nodes/{node.uuid}", patch)

    def checkpoints(self) -> list[dict[str, Any]]:
        """List the checkpoints."""
        return list(self._ask_vendor("list checkpoints", "GET", None)["checkpoints"])

    def delete_checkpoint(self, name: str) -> None:
        """Delete one."""
        self._ask_vendor(f"delete the checkpoint {printable(name)}", "DELETE", {"name": name})

    def live_migrate(self, instance: str, request_id: str) -> None:
        """Have Nova move an instance. Its driver sees ``request_id`` as the global one."""
        body = {"os-migrateLive": {"host": None, "block_migration": "auto"}}
        self._ask_nova(
            "POST", f"/servers/{instance}/action", json=body, global_request_id=request_id
        )

    def novas_verdict(self, instance: str) -> str | None:
        """Return the status of Nova's latest migration of an instance."""
        answer = self._ask_nova("GET", "/os-migrations", params={"instance_uuid": instance})
        latest = max(answer.json()["migrations"], key=lambda each: each["id"], default=None)
        return latest and printable(latest["status"])

    def _ask_vendor(self, action: str, method: str, body: object) -> Any:
        try:
            return self._ask(action, method, _CHECKPOINTS, body).json()
        except CommandError as error:
            if "No handler for method" not in str(error):
                raise
            cure = "add lostwax to enabled_vendor_interfaces, and let it be the default"
            raise CommandError(f"Ironic cannot {action}: {cure}.") from error

    def _ask(self, action: str, method: str, path: str, body: object) -> Any:
        response = self._ironic.request(method, path, json=body, microversion=_IRONIC_VERSION)
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise CommandError(f"You may not {action}: {self._RIGHTS}.")
        if not response.ok:
            kind = Missing if response.status_code == HTTPStatus.NOT_FOUND else CommandError
            raise kind(f"Ironic refused to {action}: {printable(api.complaint(response))}")
        return response

    def _ask_nova(self, method: str, path: str, **options: object) -> Any:
        cure = "if Nova needs other credentials than Ironic, name them with --nova-cloud"
        try:
            response = self._nova.compute.request(
                path, method, microversion=_NOVA_VERSION, raise_exc=False, **options
            )
        except (ClientException, SDKException) as error:
            raise CommandError(f"Cannot reach Nova ({printable(error)}): {cure}.") from error
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise CommandError(f"Nova lets only a project's admin migrate an instance: {cure}.")
        if not response.ok:
            raise CommandError(f"Nova refused: {printable(_novas_complaint(response))}")
        return response


def _novas_complaint(response: Any) -> str:
    try:
        (fault,) = response.json().values()
        return str(fault["message"])
    except (AttributeError, LookupError, TypeError, ValueError):
        return f"HTTP {response.status_code} {response.reason}"
