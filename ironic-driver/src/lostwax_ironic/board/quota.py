"""Keep the quota of a volume's tables in step with the node."""

import time
from dataclasses import replace

from ironic.common import exception, states
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_utils import units

from lostwax_ironic import progress, record, tables
from lostwax_ironic.board import server
from lostwax_ironic.polling import RETRY_SECONDS
from lostwax_ironic.record_types import Tables

_PREFIX = "Lostwax: The tables keep their quota. "


def is_due(node: Node) -> bool:
    """Tell from ``driver_info`` and the record whether there is a change to pass on."""
    return tables.has_changed(node) and time.time() >= record.tables(node).retry_at


def adjust(task: TaskManager) -> None:
    """Pass the operator's change on to an active node's base. Takes a task with a shared lock."""
    task.upgrade_lock(retry=False)
    node, held = task.node, record.tables(task.node)
    if node.provision_state != states.ACTIVE:
        return
    try:
        wanted = tables.due(node)
        if wanted.quota_mb != held.quota_mb:
            server.Slot(node).set_tables_quota(wanted.quota_mb * units.Mi)
    except exception.IronicException as error:
        node.last_error = f"{_PREFIX}{error}"
        record.set_tables(node, replace(held, retry_at=time.time() + RETRY_SECONDS))
        raise
    if (node.last_error or "").startswith(_PREFIX):
        node.last_error = None
    record.set_tables(node, wanted)
    progress.restate(task)


def adopt(node: Node, volume: server.Volume) -> None:
    """Take on record what the volume already has."""
    tables.carry(Tables(node_mb=-(-volume.tables_bytes // units.Mi)), node)
