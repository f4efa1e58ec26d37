"""Remember that a node's hardware was refused, so that ``autodetect`` does not try it again.

It is among the node's properties, where an operator sees it and can unset it.
"""

import hashlib
import json

from ironic.objects.node import Node

from lostwax_ironic import conf, record

PROPERTY = "lostwax_refusal"


def remember(node: Node, reason: str) -> None:
    """Keep what the hypervisor said of a node that is locked."""
    record.set_property(node, PROPERTY, {"reason": reason, "basis": _basis(node)})


def forget(node: Node) -> None:
    """Drop it from a node that is locked."""
    record.set_property(node, PROPERTY, None)


def standing(node: Node) -> str | None:
    """Return the reason, unless something has changed that may change the answer."""
    kept = node.properties.get(PROPERTY)
    if not isinstance(kept, dict) or kept.get("basis") != _basis(node):
        return None
    return f"{kept.get('reason')} (found earlier; unset properties/{PROPERTY} to try again)"


def _basis(node: Node) -> str:
    inspected = node.inspection_finished_at
    circumstances = [
        inspected and inspected.timestamp(),
        node.driver_info.get("lostwax_management_mac"),
        node.instance_info.get("root_device") or node.properties.get("root_device"),
    ]
    described = json.dumps(circumstances, sort_keys=True).encode()
    return hashlib.sha256(conf.hypervisor().read_bytes() + described).hexdigest()[:16]
