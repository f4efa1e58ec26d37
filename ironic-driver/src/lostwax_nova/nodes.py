"""What a migration asks of Ironic's API, and what it reads in the nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Self

from keystoneauth1.adapter import Adapter
from keystoneauth1.exceptions import ClientException
from openstack import exceptions

TARGET = "lostwax_migration_target"
"""The key of ``driver_info`` by which an admin names the next destination."""
COLD = "lostwax_migration_cold"
"""Another, which holds the global ID of the one request to Nova that may shut the instance down."""

_MARKS = (TARGET, COLD)
_VERSION = "1.108"
"""The first that runs service steps without the agent."""
_FIELDS = (
    "uuid,name,instance_uuid,provision_state,last_error,driver,driver_info,properties,"
    "resource_class"
)
_BOARD = "lostwax-board"
_BUSY = (HTTPStatus.CONFLICT, HTTPStatus.SERVICE_UNAVAILABLE)
_RETRIES = 7
"""Their pauses double from half a second, and so outlast a lock of a minute."""


class IronicError(Exception):
    """Ironic refused a request, or did not answer."""


class NoSuchNode(IronicError):
    """It does not exist, or Nova's user may not see it."""


@dataclass(frozen=True)
class Transfer:
    """A node's ``properties/lostwax_transfer``. It is empty if the node has had none."""

    id: str | None = None
    instance_uuid: str | None = None
    state: str | None = None
    percent: float | None = None
    error: str | None = None
    progress: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        return cls(**{name: record.get(name) for name in cls.__dataclass_fields__})

    def is_moving(self, instance: str) -> bool:
        is_open = self.state in ("preparing", "copying", "handing_over")
        return is_open and self.instance_uuid == instance


@dataclass(frozen=True)
class Node:
    uuid: str
    name: str | None = None
    instance: str | None = None
    state: str | None = None
    last_error: str | None = None
    marks: dict[str, str] = field(default_factory=dict)
    """What it has of `TARGET` and `COLD`."""
    status: dict[str, Any] = field(default_factory=dict)
    transfer: Transfer = Transfer()
    resource_class: str | None = None
    is_board: bool = False
    """Whether it is a slot of a base server, be that a board or a VM."""
    pool: str | None = None
    bmc: str | None = None

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Self:
        return cls(
            uuid=node["uuid"],
            name=node["name"],
            instance=node["instance_uuid"],
            state=node["provision_state"],
            last_error=node["last_error"],
            marks={key: value for key, value in node["driver_info"].items() if key in _MARKS},
            status=node["properties"].get("lostwax_status") or {},
            transfer=Transfer.from_json(node["properties"].get("lostwax_transfer") or {}),
            resource_class=node["resource_class"],
            is_board=node["driver"] == _BOARD,
            pool=node["properties"].get("lostwax_pool"),
            bmc=node["driver_info"].get("redfish_address"),
        )

    @property
    def label(self) -> str:
        return self.name or self.uuid


class Nodes:
    """Requests of its own, since openstacksdk cannot ask for a service step without the agent."""

    def __init__(self, connection: Callable[[], Adapter]) -> None:
        self._connection = connection

    def get(self, name: str) -> Node:
        return Node.from_json(self._request("GET", name, params={"fields": _FIELDS}).json())

    def free_boards(self, resource_class: str | None) -> list[Node]:
        """The first page is choice enough."""
        query = {"driver": _BOARD, "resource_class": resource_class, "fields": _FIELDS}
        query |= {"provision_state": "available", "maintenance": "false", "associated": "false"}
        return list(map(Node.from_json, self._request("GET", "", params=query).json()["nodes"]))

    def clear_marks(self, node: Node) -> None:
        if patch := [{"op": "remove", "path": f"/driver_info/{key}"} for key in node.marks]:
            self._request("PATCH", node.uuid, json=patch)

    def migrate(self, source: str, destination: str, *, cold: bool) -> None:
        """Begin. The source is ``servicing`` by the time that this returns."""
        arguments = {"destination": destination, "cold": cold, "nova": True}
        step = {"interface": "deploy", "step": "lostwax_migrate", "args": arguments}
        body = {"target": "service", "service_steps": [step], "disable_ramdisk": True}
        self._request("PUT", f"{source}/states/provision", json=body)

    def abort(self, source: str) -> None:
        self._request("PUT", f"{source}/states/provision", json={"target": "abort"})

    def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._connection().request(
                f"/nodes/{path}",
                method,
                microversion=_VERSION,
                retriable_status_codes=_BUSY,
                status_code_retries=_RETRIES,
                raise_exc=False,
                **options,
            )
            exceptions.raise_from_response(response)
        except exceptions.NotFoundException as error:
            raise NoSuchNode(f"Ironic answered 404: {error.details}") from error
        except exceptions.HttpException as error:
            raise IronicError(f"Ironic answered {error.status_code}: {error.details}") from error
        except (exceptions.SDKException, ClientException) as error:
            raise IronicError(f"Ironic did not answer: {error}") from error
        return response
