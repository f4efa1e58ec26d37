"""Hand an active node over to its own disk once the copy is complete."""

import sushy
from ironic.common import exception, states
from ironic.conductor import utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import client, publisher, record, verdict
from lostwax_ironic.errors import NotFound

LOG = log.getLogger(__name__)

# Each attempt locks the node, so a broken BMC must not be tried at every poll.
RETRY_SECONDS = 30
_PREFIX = "Lostwax: "


def poll(task: TaskManager) -> None:
    """Look once at an active node whose disk is being filled. Takes a task with a shared lock."""
    node = task.node
    if not record.is_copying(node):
        return
    deployment_id = record.deployment(node)
    service = client.connect()
    try:
        deployment = service.deployment(deployment_id)
    except NotFound:
        lost = f"The image service no longer has deployment {deployment_id}. Rebuild the node."
        _show(task, deployment_id, lost)
        return

    match verdict.of_copy(deployment):
        case verdict.Pending():
            _show(task, deployment_id, None)
        case verdict.Failed(reason):
            _show(task, deployment_id, reason)
        case verdict.Done():
            if not record.is_paused(node) and _lock(task, deployment_id):
                _finish(task, service, deployment)


def _finish(task: TaskManager, service: client.Client, deployment: client.Deployment) -> None:
    """Take the steps in an order that leaves the node bootable wherever they stop."""
    node = task.node
    try:
        task.driver.boot.switch_to_disk(task)
        if deployment.state != "revoked":
            service.release(deployment.id)
    except (exception.IronicException, sushy.exceptions.SushyError, OSError) as error:
        record.pause(node, RETRY_SECONDS)
        problem = f"The disk is filled, but the hypervisor cannot leave yet. {error}"
        _show(task, deployment.id, publisher.mask(problem))
        return
    _show(task, deployment.id, None)
    record.set_phase(node, record.Phase.COMPLETE)
    LOG.info("Node %s boots from its disk; released deployment %s", node.uuid, deployment.id)


def _show(task: TaskManager, deployment_id: str, problem: str | None) -> None:
    """Put a problem into ``last_error`` once, or take ours out when it is gone."""
    shown = task.node.last_error or ""
    if problem is None:
        if shown.startswith(_PREFIX) and _lock(task, deployment_id):
            task.node.last_error = None
            task.node.save()
    elif shown != _PREFIX + problem and _lock(task, deployment_id):
        LOG.error("Node %s: %s", task.node.uuid, problem)
        manager_utils.node_history_record(
            task.node, event=_PREFIX + problem, event_type=states.DEPLOYING, error=True
        )
        task.node.save()


def _lock(task: TaskManager, deployment_id: str) -> bool:
    """Lock the node, and tell whether it is still the one that was looked at."""
    task.upgrade_lock(retry=False)
    node = task.node
    return (
        node.provision_state == states.ACTIVE
        and record.is_copying(node)
        and record.deployment(node) == deployment_id
    )
