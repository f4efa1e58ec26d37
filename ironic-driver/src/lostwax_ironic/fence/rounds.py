"""Going over a conductor's fenced nodes, in a way that none of their tenants can get out of.

Ironic's own loop passes over nodes that are locked, and fails at an interface that does not load.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ironic.common import exception
from ironic.conductor import task_manager
from ironic.conductor.task_manager import TaskManager

from lostwax_ironic import polling, record
from lostwax_ironic.record_types import Fence

Finder = Callable[[Mapping[str, Any]], Fence | None]


def fenced_nodes(manager: Any, find: Finder = record.kept_fence) -> list[str]:
    """Return the UUIDs of this conductor's nodes in whose record ``find`` finds a fence."""
    rows = manager.iter_nodes(fields=["driver_internal_info"])
    return [uuid for uuid, *_, info in rows if find(info)]


def visit(
    context: Any,
    nodes: Iterable[str],
    look: Callable[[TaskManager, Fence], None],
    find: Finder = record.kept_fence,
) -> None:
    """Give ``look`` each node that is still fenced, with a shared lock and no driver."""
    for uuid in nodes:
        with (
            suppress(exception.NodeLocked, exception.NodeNotFound),
            task_manager.acquire(
                context, uuid, shared=True, purpose="looking at a fence", load_driver=False
            ) as task,
            polling.contained(task),
        ):
            if fence := find(task.node.driver_internal_info):
                look(task, fence)
