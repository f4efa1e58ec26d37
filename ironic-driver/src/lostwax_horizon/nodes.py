"""Ask Ironic, with the user's own token, for the nodes under some instances."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import requests

Node = dict[str, Any]

_VERSION = "1.65"
"""The first that knows lessees."""
_TIMEOUT = 5


class IronicUnavailable(Exception):
    """Ironic did not answer, or not with a list of nodes."""


@dataclass(frozen=True)
class Ironic:
    """The bare metal endpoint of a user's catalog."""

    url: str
    token: str = field(repr=False)
    verify: bool | str = True

    def nodes_of(self, instances: Collection[str]) -> dict[str, Node]:
        """Map instances to their nodes. Those on no node that the user may see are left out."""
        query = {"fields": "uuid,instance_uuid,driver,properties"}
        if len(instances) == 1:
            (query["instance_uuid"],) = instances
        else:
            query["associated"] = "true"
        found: dict[str, Node] = {}
        while len(found) < len(instances):
            nodes, more = self._page(query)
            found |= {
                node["instance_uuid"]: node for node in nodes if node["instance_uuid"] in instances
            }
            if not (nodes and more):
                break
            # Not the link in `next`: behind a proxy it may name a host that Horizon cannot reach.
            query["marker"] = nodes[-1]["uuid"]
        return found

    def _page(self, query: dict[str, str]) -> tuple[list[Node], bool]:
        try:
            response = requests.get(
                f"{self.url.rstrip('/').removesuffix('/v1')}/v1/nodes",
                params=query,
                headers={"X-Auth-Token": self.token, "X-OpenStack-Ironic-API-Version": _VERSION},
                verify=self.verify,
                timeout=_TIMEOUT,
                allow_redirects=False,
            )
            if response.status_code == requests.codes.forbidden:
                return [], False
            response.raise_for_status()
            page = response.json()
            return page["nodes"], bool(page.get("next"))
        except (OSError, KeyError, TypeError) as error:
            raise IronicUnavailable(f"Cannot list the nodes at {self.url}: {error!r}") from error
