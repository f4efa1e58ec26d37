"""Keep a transfer's nodes in their wait states, and let them out again.

The source is in ``service wait`` and the destination in ``wait call-back``, where nothing can
take or change them, and which outlive a conductor. Neither step is abortable in Ironic's sense,
so ``abort`` only leaves a mark: Ironic's own way out would touch the node's power.
"""

from dataclasses import replace

from ironic.common import faults, states
from ironic.conductor import task_manager, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import journal, names
from lostwax_ironic.errors import TransferInProgress
from lostwax_ironic.journal import Entry, Role, Stage
from lostwax_ironic.transfer import display, suitability
from lostwax_ironic.transfer.turn import Action, Turn

_ARRIVAL = {"interface": "deploy", "step": "lostwax_arrive", "priority": 0, "abortable": False}
_ORIGINAL_INTERFACE = "original_deploy_interface"
_WAYS_BACK = {
    states.SERVICEFAIL: ("wait",),
    states.SERVICING: ("wait",),
    states.DEPLOYFAIL: ("deploy", "wait"),
    states.DEPLOYING: ("wait",),
}


def claim(turn: Turn, check: suitability.Check) -> None:
    """Take the destination out of the pool. Only its own conductor touches its hardware."""
    entry = turn.entry
    with task_manager.acquire(turn.task.context, entry.peer, purpose="migration") as task:
        node = task.node
        if (theirs := journal.read(node)) and theirs.id == entry.id:
            return
        check(turn.task, task)
        theirs = replace(
            entry, role=Role.DESTINATION, peer=turn.node.uuid, nics=(), peer_nics=entry.nics
        )
        if node.deploy_interface == "autodetect":
            node.set_driver_internal_info(_ORIGINAL_INTERFACE, node.deploy_interface)
            node.deploy_interface = names.SERVER
        # It has the instance before Ironic knows, so nobody may undeploy it.
        node.protected, node.protected_reason = True, f"Node {turn.node.uuid} migrates here"
        node.deploy_step, node.last_error = dict(_ARRIVAL), None
        journal.put(node, theirs)
        display.put(node, theirs, display.State.PREPARING)
        task.process_event("deploy")
        task.process_event("wait")


def is_aborted(turn: Turn) -> bool:
    """Tell whether somebody has asked for ``abort``."""
    node = turn.node
    step = node.service_step if turn.entry.role is Role.SOURCE else node.deploy_step
    # From ``service failed``, Ironic aborts at once.
    return bool((step or {}).get("abort_after")) or node.provision_state == states.ACTIVE


def check_undeployable(entry: Entry) -> None:
    """Refuse to undeploy a node that has not got the instance's records to itself."""
    if entry.role is Role.DESTINATION or entry.stage is Stage.MOVED:
        raise TransferInProgress(action="undeploy the node")


def forget_abort(node: Node) -> None:
    """Drop a source's mark that came too late, as a part of its next ``save``."""
    if node.service_step:
        node.service_step = {**node.service_step, "abort_after": False}


def look(turn: Turn) -> Action | None:
    """Keep Ironic's time-outs away, and undo one that struck while no conductor ran."""
    if turn.node.provision_state in _WAYS_BACK:
        return _hold_again
    turn.node.touch_provisioning()
    return None


def _hold_again(turn: Turn) -> None:
    node = turn.node
    _end_maintenance(node)
    node.last_error = None
    if turn.entry.role is Role.DESTINATION:
        node.deploy_step = node.deploy_step or dict(_ARRIVAL)
    else:
        node.service_step = node.service_step or {"interface": "deploy", "step": "lostwax_wait"}
    for event in _WAYS_BACK[node.provision_state]:
        turn.task.process_event(event)


def end_service(task: TaskManager) -> None:
    """Make the source ``active`` again, and close its journal with that."""
    node = task.node
    if node.provision_state == states.SERVICEWAIT:
        task.process_event("resume")
    if entry := journal.read(node):
        display.conclude(node, entry)
    journal.put(node, None)
    drop_service_step(task)
    _end_maintenance(node)
    if node.provision_state in (states.SERVICING, states.SERVICEFAIL):
        task.process_event("done" if node.provision_state == states.SERVICING else "abort")
    else:
        node.save()


def drop_service_step(task: TaskManager) -> None:
    """Forget the service step, as a part of the node's next ``save``."""
    task.node.service_step = None
    manager_utils.wipe_service_internal_info(task)


def activate(turn: Turn) -> None:
    """Make the destination ``active``, and close its journal with that."""
    node, entry = turn.node, turn.entry
    turn.task.process_event("resume")
    node.deploy_step = None
    node.protected, node.protected_reason = entry.kept.get("protection", (False, None))
    display.conclude(node, entry)
    journal.put(node, None)
    turn.task.process_event("done")


def give_back(turn: Turn) -> None:
    """Return a destination whose disk was not written to the pool, without cleaning."""
    node = turn.node
    turn.task.driver.deploy.restore_interface(turn.task)
    _unprotect(node)
    display.conclude(node, turn.entry)
    journal.put(node, None)
    # The state machine's only way there leads through two states that a restart would fail.
    node.provision_state, node.target_provision_state = states.AVAILABLE, states.NOSTATE
    node.save()


def retire(turn: Turn) -> None:
    """Undeploy a node that has, or may have, a copy of the instance's disk."""
    task, node = turn.task, turn.node
    before = node.provision_state
    _unprotect(node)
    drop_service_step(task)
    journal.put(node, journal.amended(turn.entry, stage=Stage.RETIRING))
    task.process_event("delete")
    turn.manager._do_node_tear_down(task, before)
    _close(turn)


def look_at_retirement(turn: Turn) -> Action | None:
    """See an undeployment through whose conductor died, or whose BMC failed."""
    if turn.node.provision_state == states.DELETING:
        return None
    return retire if turn.node.provision_state == states.ERROR else _close


def _close(turn: Turn) -> None:
    node = turn.node
    journal.put(node, None)
    # Where cleaning is off, Ironic overlooks that a node is retired.
    if node.retired and node.provision_state == states.AVAILABLE:
        turn.task.process_event("manage")
    else:
        node.save()


def _unprotect(node: Node) -> None:
    node.deploy_step = None
    node.protected, node.protected_reason = False, None


def _end_maintenance(node: Node) -> None:
    if node.fault == faults.SERVICE_FAILURE:
        node.maintenance, node.maintenance_reason, node.fault = False, None, None
