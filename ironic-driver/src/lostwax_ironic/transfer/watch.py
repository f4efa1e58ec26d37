"""The periodic tasks that move transfers on, and what else may happen to their nodes."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ironic.common import exception, states
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import journal, polling, publisher
from lostwax_ironic.errors import ServiceError, ServiceFailed, ServiceUnreachable, ServiceUntrusted
from lostwax_ironic.journal import Role, Stage
from lostwax_ironic.polling import RETRY_SECONDS
from lostwax_ironic.transfer import destination, display, errand, holding, source
from lostwax_ironic.transfer.turn import Action, Look, Turn, failing

LOG = log.getLogger(__name__)

_OUTAGES = (ServiceUnreachable, ServiceFailed, ServiceUntrusted, exception.NodeLocked)
_CAN_TURN_BACK = (Stage.NEW, Stage.STOPPING, Stage.ASKING, Stage.PREPARING, Stage.STARTING)
_SERVERS_PARTS = {Role.SOURCE: source.look, Role.DESTINATION: destination.look}
_other_parts: dict[str, Mapping[Role, Look]] = {}


def register(hardware_type: str, parts: Mapping[Role, Look]) -> None:
    """Have the nodes of a hardware type play other parts than those of servers."""
    _other_parts[hardware_type] = parts


class Watch:
    """Holds the periodic tasks: one of an interface would see only that interface's nodes."""

    @polling.over_nodes("following a transfer", ["driver_internal_info"], journal.is_open)
    def poll(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Look once at a node. What is due gets a worker, since a BMC may take minutes."""
        turn = Turn(task, manager)
        with polling.contained(task):
            if _look(turn):
                task.upgrade_lock(retry=False)
                task.spawn_after(manager._spawn_worker, _work, turn)

    @polling.over_nodes(
        "ending a transfer that never began",
        ["driver_internal_info"],
        lambda node: journal.is_requested(node) and not journal.is_open(node),
        provision_state=states.SERVICEFAIL,
    )
    def revive(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Make a node ``active`` again whose step Ironic refused, or did not live to run."""
        with polling.contained(task):
            task.upgrade_lock(retry=False)
            if task.node.provision_state == states.SERVICEFAIL and not journal.is_open(task.node):
                holding.end_service(task)


def _look(turn: Turn) -> Action | None:
    entry = journal.read(turn.node)
    if entry is None:
        return None
    is_paused = time.time() < entry.retry_at
    if entry.stage is Stage.RETIRING:
        return None if is_paused else holding.look_at_retirement(turn)
    if action := holding.look(turn):
        return action
    if is_paused:
        return None
    return _other_parts.get(turn.node.driver, _SERVERS_PARTS)[entry.role](turn)


def _work(turn: Turn) -> None:
    entry = journal.read(turn.node)
    with suppress(exception.NodeLocked), polling.contained(turn.task):
        while action := _look(turn):
            _act(turn, action)
    if entry and not journal.is_open(turn.node):
        errand.forget(entry)


def _act(turn: Turn, action: Action) -> None:
    try:
        action(turn)
    except _OUTAGES:
        raise
    except Exception as error:
        is_expected = isinstance(error, exception.IronicException)
        LOG.warning("Node %s: %s", turn.node.uuid, error, exc_info=not is_expected)
        # What the action had not yet saved must not go out with the journal.
        turn.node.obj_reset_changes()
        turn.node.refresh()
        if turn.entry.stage in _CAN_TURN_BACK and not turn.entry.error:
            failing(error)(turn)
        else:
            problem = f"Lostwax: the {turn.entry.kind} is held up, and will try again. {error}"
            turn.node.last_error = publisher.mask(problem)
            turn.note(retry_at=time.time() + RETRY_SECONDS)


def make_way(task: TaskManager) -> None:
    """End the transfer of an instance that its owner undeploys or rebuilds.

    The destination then finds the journal gone, and gives up whatever it has got.
    """
    node, entry = task.node, journal.read(task.node)
    if entry is None or entry.stage is Stage.RETIRING:
        return
    holding.check_undeployable(entry)
    if entry.stage is not Stage.KEEPING:
        entry = journal.amended(entry, error=source.UNDEPLOYED, cancelled=True)
        if entry.transfer:
            # The revocation that follows is made up for, and stops the transfer too.
            with suppress(ServiceError):
                errand.look(entry)
        display.conclude(node, entry)
    errand.forget(entry)
    journal.put(node, None)
    holding.drop_service_step(task)
    node.save()
