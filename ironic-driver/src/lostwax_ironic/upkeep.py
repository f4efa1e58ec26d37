"""Make up for what a conductor that died, an outage or Ironic itself has left undone.

These periodic tasks belong to no interface: one that does sees only that interface's nodes, and
a node may have another by now.
"""

from contextlib import suppress
from typing import Any

from ironic.common import exception, states
from ironic.conductor import periodics, task_manager, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import ending, fallback, journal, names, polling, progress, record, revocation
from lostwax_ironic.conf import CONF
from lostwax_ironic.polling import RETRY_SECONDS
from lostwax_ironic.record_types import Phase

# Between two workers a node is unlocked for a moment.
ABANDONED_SECONDS = 30

_OURS = (names.SERVER, names.BOARD)
_VACANT = (states.AVAILABLE, states.MANAGEABLE)
_ENDED = (states.DEPLOYFAIL, states.ERROR, states.AVAILABLE)
# Ironic fails these when a conductor starts. While another carries on, it fails only cleaning and
# deployment, and those not in maintenance.
_TRANSIENT = set(states.STUCK_STATES_TREATED_AS_FAIL) - {states.CLEANING}


def _needs_clean_up(node: Node) -> bool:
    is_ended = node.provision_state in _ENDED and not journal.is_open(node)
    return is_ended and record.owes_clean_up(node)


def _has_other_cause(node: Node) -> bool:
    is_ours = node.provision_state == states.DEPLOYFAIL and node.deploy_interface in _OURS
    return bool(is_ours and node.last_error != record.failure(node))


def _has_stale_choice(node: Node) -> bool:
    return node.provision_state in _VACANT and fallback.PROPERTY in (node.properties or {})


def _needs_care(node: Node) -> bool:
    return not record.is_paused(node) and any(
        test(node) for test in (_needs_clean_up, _has_other_cause, _has_stale_choice)
    )


class Watch:
    """Holds the periodic tasks."""

    def __init__(self) -> None:
        self._unlocked = polling.Sightings[tuple[Any, ...]]()

    @polling.every_poll("revoking a deployment", when=polling.in_phase(Phase.REVOKING))
    def revoke(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Tell an image service that is back."""
        with polling.contained(task):
            revocation.catch_up(task)

    @polling.over_nodes(
        "cleaning up",
        ["provision_state", "deploy_interface", "last_error", "properties", "driver_internal_info"],
        _needs_care,
        provision_state_in={*_ENDED, *_VACANT},
    )
    def tidy(self, task: TaskManager, manager: Any, context: Any) -> None:
        """See to a node without an instance. After a conductor's death Ironic only marks it."""
        with polling.contained(task):
            task.upgrade_lock(retry=False)
            node = task.node
            if _has_other_cause(node):
                # With [conductor]node_history on, each power sync clears last_error.
                node.last_error = node.last_error or record.failure(node)
                record.set_failure(node, node.last_error)
            if _has_stale_choice(node):
                fallback.reset(task)
            if _needs_clean_up(node):
                _clean_up(task)

    @periodics.periodic(spacing=lambda: CONF.lostwax.poll_interval)
    def fail_abandoned(self, manager: Any, context: Any) -> None:
        """Move on the nodes whose conductor died, so that a user can repeat the request."""
        filters = {"reserved": False, "provision_state_in": _TRANSIENT}
        nodes = manager.iter_nodes(filters=filters, fields=["provision_updated_at"])
        seen = [(uuid, since) for uuid, driver, _, since in nodes if driver in _OURS]
        for uuid, _ in self._unlocked.lasting(seen, ABANDONED_SECONDS):
            with (
                suppress(exception.NodeLocked, exception.NodeNotFound),
                task_manager.acquire(context, uuid, purpose="failing", retry=False) as task,
            ):
                if task.node.provision_state in _TRANSIENT:
                    _fail(task)


def _clean_up(task: TaskManager) -> None:
    node = task.node
    try:
        ending.clean_up(task)
    except Exception:
        record.pause(node, RETRY_SECONDS)
        raise
    if node.provision_state == states.AVAILABLE:
        record.forget(node)
        progress.clear(node)


def _fail(task: TaskManager) -> None:
    node = task.node
    cause = f"The conductor stopped while the node was {node.provision_state}: repeat the request"
    manager_utils.node_history_record(node, event=cause, event_type=states.TAKEOVER, error=True)
    task.process_event("fail")
