"""What the tenant and the operator ask of a new instance's fence."""

import json
from contextlib import suppress
from ipaddress import ip_network

from ironic.objects.node import Node

from lostwax_ironic import fields, names
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField
from lostwax_ironic.options import LAST_VLAN

_CLUSTER = "instance_info/lostwax_cluster"

PROPERTIES = {
    f"lostwax_{name}": f"Overrides [lostwax]{name}. Optional."
    for name in ("require_fence", "fence_networks", "fence_vlans")
}


def is_wanted(node: Node) -> bool:
    """Tell whether a new instance is to be fenced. A slip that validation will name says yes."""
    try:
        return is_required(node) or _is_asked_for(node)
    except BadField:
        return True


def is_required(node: Node) -> bool:
    """Tell whether the operator fences every instance of the node."""
    own = node.driver_info.get("lostwax_require_fence")
    if own is None:
        return bool(CONF.lostwax.require_fence and node.driver == names.SERVER)
    return fields.boolean("driver_info/lostwax_require_fence", own)


def check(node: Node) -> None:
    """Raise ``BadField`` for any slip in these fields."""
    for read in (is_required, _is_asked_for, cluster, networks, vlans):
        read(node)


def cluster(node: Node) -> str | None:
    """Return the name of the cluster that the instance is to join."""
    membership = _membership(node)
    return None if membership is None else str(membership["name"])


def networks(node: Node) -> list[str]:
    """Return what the operator lets the node's instance reach, besides its cluster."""
    try:
        return sorted({str(ip_network(word)) for word in _operators(node, "fence_networks")})
    except ValueError as error:
        problem = f"must list networks such as 192.0.2.0/24, but {error}"
        raise BadField(field=_origin(node, "fence_networks"), problem=problem) from None


def vlans(node: Node) -> list[int]:
    """Return the tags that the operator lets it use. 0 stands for untagged frames."""
    field, words = _origin(node, "fence_vlans"), _operators(node, "fence_vlans")
    return sorted({fields.whole_number(field, word, 0, LAST_VLAN) for word in words})


def _is_asked_for(node: Node) -> bool:
    alone = node.instance_info.get("lostwax_fence")
    if alone is not None and fields.boolean("instance_info/lostwax_fence", alone):
        return True
    membership = _membership(node)
    return membership is not None and fields.boolean(
        f"{_CLUSTER}/fence", membership.get("fence", True)
    )


def _membership(node: Node) -> dict[str, object] | None:
    given = node.instance_info.get("lostwax_cluster")
    if given is None:
        return None
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            given = json.loads(given)
    name = given.get("name") if isinstance(given, dict) else None
    if not (isinstance(name, str) and names.PATTERN.fullmatch(name)):
        raise BadField(
            field=_CLUSTER,
            problem='must be like {"name": "mpi"}, with a name of up to 128 letters, digits, dots, '
            "dashes and underscores",
        )
    return dict(given)


def _operators(node: Node, option: str) -> list[str]:
    own = node.driver_info.get(f"lostwax_{option}")
    words = fields.listed(CONF.lostwax[option] if own is None else own)
    return [] if words == ["none"] else words


def _origin(node: Node, option: str) -> str:
    is_own = node.driver_info.get(f"lostwax_{option}") is not None
    return f"driver_info/lostwax_{option}" if is_own else f"[lostwax]{option}"
