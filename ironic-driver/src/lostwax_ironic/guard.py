"""Keep the interfaces that a deployment began with, for as long as it needs its hypervisor.

Ironic takes an ``instance_info/*_interface`` over the node's own, and lets a lessee set one on an
active node. Our periodic tasks would then pass the node by, and the hypervisor would never leave.
"""

from contextlib import suppress
from typing import Any

from ironic.common import exception
from ironic.common.context import RequestContext
from ironic.conductor import task_manager
from ironic.drivers import base
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import record

LOG = log.getLogger(__name__)

SPACING_SECONDS = 60
_FIELDS = [f"{kind}_interface" for kind in sorted(base.ALL_INTERFACES)]


def remember(node: Node) -> None:
    """Note the interfaces that a new deployment's instance has chosen."""
    record.set_interfaces(node, _chosen(node))


def sweep(manager: Any, context: RequestContext) -> None:
    """Undo the changes on all of this conductor's nodes, whichever interfaces they now have."""
    for uuid, *_, info in manager.iter_nodes(fields=["driver_internal_info"]):
        if record.interfaces(info) is None:
            continue
        with suppress(exception.NodeLocked, exception.NodeNotFound):
            if is_changed(Node.get(context, uuid)):
                with task_manager.acquire(
                    context, uuid, purpose="restoring interfaces", retry=False, load_driver=False
                ) as task:
                    restore(task.node)


def _chosen(node: Node) -> dict[str, str]:
    return {name: node.instance_info[name] for name in _FIELDS if name in node.instance_info}


def is_changed(node: Node) -> bool:
    """Tell whether the instance has other interfaces than it began with."""
    return record.interfaces(node.driver_internal_info) not in (None, _chosen(node))


def restore(node: Node) -> None:
    """Undo that, on a node that is locked."""
    if is_changed(node):
        LOG.warning("Undoing a change of interfaces in the instance_info of node %s", node.uuid)
        rest = {name: value for name, value in node.instance_info.items() if name not in _FIELDS}
        node.instance_info = rest | (record.interfaces(node.driver_internal_info) or {})
        node.save()
