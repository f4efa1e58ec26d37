"""Read nodes from Ironic's API."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException
from osc_lib.exceptions import CommandError

from lostwax_client.checked import printable
from lostwax_client.report import FIELDS, Report

# The first with lessees.
_MICROVERSION = "1.65"
_TIMEOUT_SECONDS = 60
# They come at doubling intervals, and so bridge a minute's restart of the API.
_RETRIES = 7
_OUTAGES = [HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT]
_BUSY = [HTTPStatus.CONFLICT, HTTPStatus.SERVICE_UNAVAILABLE]
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_NAME = re.compile(r"(?!\.+$)[\w.~-]+", re.ASCII)
_CHECK = "check your OS_* variables or clouds.yaml, and that the cloud has a baremetal service"


class NoSuchNode(CommandError):
    """Ironic has no such node, or hides it from this user."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"No node or instance '{printable(name)}' is visible to you: "
            "`openstack lostwax status` lists the nodes that are."
        )


class Ironic:
    """The calls that the commands make. Each raises a ``CommandError`` when it fails."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._has_answered = False

    def reports(self, names: Sequence[str] = ()) -> list[Report]:
        """Return the named nodes, or else all that use Lostwax."""
        try:
            named = [Report.from_json(*self.node(name, FIELDS)) for name in dict.fromkeys(names)]
            return named or self._listed()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise CommandError(f"The answer is not that of Ironic: {_CHECK}.") from error

    def node(self, name: str, fields: Sequence[str]) -> tuple[Any, datetime]:
        """Return some fields of the node with this name, UUID or instance, and the time."""
        if _NAME.fullmatch(name):
            node, now = self._get(f"/nodes/{quote(name)}", fields)
            if node and "uuid" in node:
                return node, now
        if _UUID.fullmatch(name):
            page, now = self._get("/nodes", fields, instance_uuid=name)
            if page["nodes"]:
                return page["nodes"][0], now
        raise NoSuchNode(name)

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Return Ironic's answer, whatever its status. A change waits for a node that is locked."""
        is_read = method == "GET"
        retries = _RETRIES if self._has_answered else 0
        try:
            response = self.connection.baremetal.request(
                path,
                method,
                timeout=_TIMEOUT_SECONDS,
                raise_exc=False,
                # A change whose answer was lost may have been made.
                connect_retries=retries if is_read else 0,
                status_code_retries=retries,
                retriable_status_codes=_OUTAGES if is_read else _BUSY,
                **options,
            )
        except (ClientException, SDKException) as error:
            raise CommandError(f"Cannot reach Ironic ({printable(error)}): {_CHECK}.") from error
        self._has_answered = True
        return response

    def nodes(self, fields: Sequence[str], **query: str) -> Iterator[tuple[Any, datetime]]:
        """Yield some fields of every node that fits, and the time. ``fields`` has ``uuid``."""
        return self.listing("nodes", fields, **query)

    def listing(
        self, collection: str, fields: Sequence[str], **query: str
    ) -> Iterator[tuple[Any, datetime]]:
        """Do that for any collection."""
        marker = None
        while True:
            page, now = self._get(f"/{collection}", fields, marker=marker, **query)
            yield from ((each, now) for each in page[collection])
            if not page.get("next"):
                return
            marker = page[collection][-1]["uuid"]

    def project(self) -> str | None:
        """Return the caller's. It has none without Keystone, or in the system's scope."""
        project: str | None = self.connection.session.get_project_id()
        return project

    def _listed(self) -> list[Report]:
        found = [
            Report.from_json(node, now)
            for node, now in self.nodes(FIELDS)
            if node["driver"].startswith("lostwax")
        ]
        return sorted(found, key=lambda report: report.name)

    def _get(self, path: str, fields: Sequence[str], **query: str | None) -> tuple[Any, datetime]:
        """Return the body, or ``None`` if there is no such thing, and the server's time."""
        params = {"fields": ",".join(fields), **query}
        response = self.request("GET", path, params=params, microversion=_MICROVERSION)
        date = response.headers.get("Date")
        now = parsedate_to_datetime(date) if date else datetime.now(UTC)
        # A name that is also a route, such as "detail", makes a bad request.
        is_route = response.status_code == HTTPStatus.BAD_REQUEST and path.startswith("/nodes/")
        if is_route or response.status_code == HTTPStatus.NOT_FOUND:
            return None, now
        if not response.ok:
            what = path.split("/")[1]
            raise CommandError(f"Ironic refused to show {what}: {printable(complaint(response))}")
        return response.json(), now


def complaint(response: Any) -> str:
    """Return why Ironic has refused a request."""
    if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return "you need the reader role, in the system or in a project that owns or leases them."
    try:
        return str(json.loads(response.json()["error_message"])["faultstring"])
    except (LookupError, TypeError, ValueError):
        return f"HTTP {response.status_code} {response.reason}"
