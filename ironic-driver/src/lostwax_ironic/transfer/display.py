"""What both nodes show of a transfer, in ``properties/lostwax_transfer``."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from ironic.common import exception
from ironic.conductor import task_manager, utils as manager_utils
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import journal
from lostwax_ironic.journal import Entry, Role
from lostwax_ironic.resources import Transfer
from lostwax_ironic.transfer.turn import Turn

LOG = log.getLogger(__name__)

PROPERTY = "lostwax_transfer"
_VERSION = 1


class State(StrEnum):
    """How far a transfer is. The last four are final."""

    PREPARING = "preparing"
    COPYING = "copying"
    HANDING_OVER = "handing_over"
    DONE = "done"
    FIT = "fit"
    FAILED = "failed"
    CANCELLED = "cancelled"


def shown(node: Node, entry: Entry) -> Mapping[str, Any]:
    """Return what a node shows of this transfer, which may be nothing."""
    body = node.properties.get(PROPERTY)
    return body if isinstance(body, dict) and body.get("id") == entry.id else {}


def put(node: Node, entry: Entry, state: State, progress: Mapping[str, Any] | None = None) -> None:
    """Replace what the node shows, as a part of its next ``save``."""
    progress = progress or shown(node, entry).get("progress")
    body = {
        "version": _VERSION,
        "id": entry.id,
        "kind": entry.kind.value,
        "role": entry.role.value,
        "peer": entry.peer,
        "instance_uuid": entry.instance_uuid,
        "state": state.value,
        "percent": 100.0 if state in (State.DONE, State.FIT) else _percent(progress),
        "error": entry.error,
        "progress": progress,
        "updated_at": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    }
    node.properties = {**node.properties, PROPERTY: body}


def follow(turn: Turn, transfer: Transfer) -> None:
    """Show what the image service has just said. A shared lock stays one."""
    entry, state = turn.entry, _state(transfer)
    before = shown(turn.node, entry)
    if (before.get("state"), before.get("progress")) == (state, transfer.progress):
        return
    if not turn.task.shared:
        put(turn.node, entry, state, transfer.progress)
        turn.node.save()
        return
    with (
        suppress(exception.NodeLocked),
        task_manager.acquire(
            turn.task.context, turn.node.uuid, purpose="showing", retry=False, load_driver=False
        ) as brief,
    ):
        if journal.read(brief.node) == entry:
            put(brief.node, entry, state, transfer.progress)
            brief.node.save()


def conclude(node: Node, entry: Entry) -> None:
    """Put the outcome in the node's history, and on the node as a part of its next ``save``."""
    if entry.error:
        state = State.CANCELLED if entry.cancelled else State.FAILED
    else:
        state = State.FIT if entry.dry_run else State.DONE
    way = "to" if entry.role is Role.SOURCE else "from"
    subject = f"{way} node {entry.peer}" if entry.peer else entry.name or entry.id
    event = f"Lostwax: {entry.kind} {subject}: {state}. {entry.error or ''}".rstrip()
    LOG.info("Node %s: %s", node.uuid, event)
    node.last_error = None
    is_error = state is State.FAILED and entry.role is Role.SOURCE
    manager_utils.node_history_record(node, event=event, event_type=entry.kind, error=is_error)
    put(node, entry, state)


def _state(transfer: Transfer) -> State:
    if transfer.state == "committed" or transfer.step in ("paused", "resumed"):
        return State.HANDING_OVER
    return State.PREPARING if transfer.step in (None, "connecting") else State.COPYING


def _percent(progress: Mapping[str, Any] | None) -> float:
    """Return the share that needs no more sending. It falls while the guest outpaces the copy."""
    if not progress or progress["step"] == "connecting":
        return 0.0
    total = progress["memory_bytes"] + progress["disk_bytes"]
    share = 1 - progress["remaining_bytes"] / total if total else 0
    return round(min(max(100.0 * share, 0.0), 99.9), 1)
