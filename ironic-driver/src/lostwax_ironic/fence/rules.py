"""Derive each fence's rules from the records of all nodes, whichever conductor has them."""

from collections import defaultdict
from typing import Any

from ironic.db import api as db_api
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import fence_wish, record
from lostwax_ironic.record_types import Fence

LOG = log.getLogger(__name__)

_LIMITS = {"addresses": 64, "macs": 16, "peers": 2048, "networks": 256, "vlans": 64}

Rules = dict[str, list[Any]]
"""As the image service takes them."""


class Clusters:
    """The addresses of every cluster's members, at one moment."""

    def __init__(self) -> None:
        self._hosts: dict[tuple[str, ...], set[tuple[str, str]]] = defaultdict(set)
        for (info,) in db_api.get_instance().get_nodeinfo_list(columns=["driver_internal_info"]):
            fence = record.kept_fence(info)
            if fence and fence.cluster:
                pairs = ((address, mac) for address, macs in fence.hosts.items() for mac in macs)
                self._hosts[fence.cluster, *fence.tenant].update(pairs)

    def rules(self, fence: Fence, operators: Rules) -> Rules:
        """Return a fence's rules. A migration's other end has its addresses, and is no peer."""
        members = self._hosts[fence.cluster, *fence.tenant] if fence.cluster else set()
        whole: Rules = {
            "addresses": sorted(fence.hosts),
            "macs": sorted({mac for macs in fence.hosts.values() for mac in macs}),
            "peers": [
                {"address": address, "mac": mac}
                for address, mac in sorted(members)
                if address not in fence.hosts
            ],
            **operators,
        }
        return {name: _cut(fence, name, entries) for name, entries in whole.items()}


def _cut(fence: Fence, name: str, entries: list[Any]) -> list[Any]:
    """The image service refuses all the rules for one long list, and the old ones would stay."""
    limit = _LIMITS[name]
    if len(entries) > limit:
        text = "The fence of deployment %s has %d %s, of which only the first %d are allowed"
        LOG.warning(text, fence.deployment, len(entries), name, limit)
    return entries[:limit]


def of_operator(node: Node) -> Rules:
    """Return the part that the operator sets."""
    return {"networks": fence_wish.networks(node), "vlans": fence_wish.vlans(node)}


def of(node: Node, fence: Fence) -> Rules:
    """Return the rules that one fence has now."""
    return Clusters().rules(fence, of_operator(node))
