"""Which instances have the module ``tables`` on their base server, and with what quota.

The operator gives it in the node's ``driver_info``, or asks for it in ``instance_info``, as Nova
does for a flavor. Tenants may edit that too, so it is read only when an operator or a service
starts a new instance, and only up to what the node offers. A flavor's trait would not do: Nova
passes on an image's traits in the same list.
"""

from dataclasses import dataclass, replace

from ironic.conductor.task_manager import TaskManager
from ironic.drivers import utils as driver_utils
from ironic.objects.node import Node

from lostwax_ironic import caller, fields, flavor, names, record
from lostwax_ironic.errors import BadField, Unsupported
from lostwax_ironic.policy import Setting, Source
from lostwax_ironic.record_types import Tables

NAME = "tables_quota_mb"
_KEY = f"lostwax_{NAME}"
_MAX_MB = 1 << 30

PROPERTIES = {
    _KEY: "MiB that each instance may keep in MariaDB's ENGINE=LOSTWAX tables on the base server. "
    "Optional: by default 0, which is off."
}
"""The ``driver_info`` fields that are read here."""


@dataclass(frozen=True)
class _Request:
    megabytes: int
    source: Source
    field: str


def check(node: Node) -> None:
    """Raise ``InvalidParameterValue`` for a bad value, or a node that has no base server."""
    own, asked = _of_node(node), _asked(node)
    if (own or asked) and node.driver != names.BOARD:
        raise Unsupported(
            what=f"offloaded tables on the hardware type {node.driver}, which has no base server",
            cure=f"leave {_KEY} out, or use a board or a VM slot",
        )


def admit(task: TaskManager) -> None:
    """Settle what a new instance has asked for. Its rebuilds keep that, on any node."""
    node, asked = task.node, _asked(task.node)
    if asked is None:
        record.set_tables(node, Tables())
        return
    if not (caller.is_operator(task.context) or caller.is_service(task.context)):
        problem = "must go: only the cloud's administrators and services may turn tables on"
        raise BadField(field=asked.field, problem=problem)
    if asked.megabytes > (offer := _offer(node)):
        raise BadField(
            field=asked.field,
            problem=f"asks for {asked.megabytes} MiB, but the node offers {offer}: put "
            f"{_KEY}:{asked.megabytes} or more in its properties/capabilities",
        )
    record.set_tables(node, Tables(asked.megabytes, asked.source.value))


def has_changed(node: Node) -> bool:
    """Tell from ``driver_info`` and the record whether the operator has set another quota."""
    return _text(node) != record.tables(node).seen


def due(node: Node) -> Tables:
    """Return what the node's instance is to have now."""
    held = record.tables(node)
    if not has_changed(node):
        return held
    return replace(held, node_mb=_of_node(node), seen=_text(node), retry_at=0)


def carry(held: Tables, node: Node) -> None:
    """Have an instance keep its quota on this node, until the node's own field changes."""
    record.set_tables(node, replace(held, seen=_text(node)))


def settings(node: Node) -> dict[str, Setting]:
    """Return the quota that the base was last given, for the status. Off is left out."""
    held = record.tables(node)
    source = Source(held.asked_by) if held.asked_mb > held.node_mb else Source.NODE
    return {NAME: Setting(held.quota_mb, source, fixed=True)} if held.quota_mb else {}


def _asked(node: Node) -> _Request | None:
    if traits := flavor.of_traits(node, [NAME]):
        raise BadField(
            field=traits[0].field,
            problem="cannot turn tables on, since a tenant's image can ask for a trait: give the "
            f"flavor capabilities:{_KEY}",
        )
    if (value := node.instance_info.get(_KEY)) is not None:
        source, field = Source.INSTANCE, f"instance_info/{_KEY}"
    elif wishes := flavor.of_capabilities(node, [NAME]):
        source, field, value = Source.FLAVOR, wishes[0].field, wishes[0].value
    else:
        return None
    megabytes = _megabytes(field, value)
    return _Request(megabytes, source, field) if megabytes else None


def _offer(node: Node) -> int:
    offered = driver_utils.get_node_capability(node, _KEY)
    return _megabytes(f"properties/capabilities/{_KEY}", offered or 0)


def _of_node(node: Node) -> int:
    return _megabytes(f"driver_info/{_KEY}", _text(node) or 0)


def _text(node: Node) -> str | None:
    value = node.driver_info.get(_KEY)
    return None if value is None else str(value)


def _megabytes(field: str, value: object) -> int:
    return fields.whole_number(field, value, 0, _MAX_MB)
