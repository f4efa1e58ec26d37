"""Follow an active node's copy, and hand the node over to its disk once that is whole."""

from contextlib import suppress
from typing import Any

import sushy
from ironic.common import exception, states
from ironic.conductor import utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import client, policy, progress, publisher, record, verdict
from lostwax_ironic.errors import NotFound, ServiceRefused
from lostwax_ironic.polling import RETRY_SECONDS, contained, every_poll, in_phase
from lostwax_ironic.record_types import Phase

LOG = log.getLogger(__name__)

# Nothing says that a node was switched off before its hypervisor left, so the watch has an end.
LEAVING_SECONDS = 300
_PREFIX = "Lostwax: "


class Watch:
    """Holds the periodic tasks. One of our interface would miss a node after its service steps,
    when Ironic has given it ``autodetect`` back.
    """

    @every_poll(
        "finishing a copy",
        when=in_phase(Phase.COPYING),
        provision_state=states.ACTIVE,
        maintenance=False,
    )
    def copying(self, task: TaskManager, manager: Any, context: Any) -> None:
        """See ``poll``."""
        with contained(task):
            poll(task)

    @every_poll("seeing a hypervisor off", when=record.is_leaving, provision_state=states.ACTIVE)
    def leaving(self, task: TaskManager, manager: Any, context: Any) -> None:
        """See ``see_off``."""
        with contained(task):
            see_off(task)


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
        progress.show(task, client.Deployment(deployment_id, "revoked"))
        show(task, deployment_id, lost)
        return
    progress.show(task, deployment)

    match verdict.of_copy(deployment):
        case verdict.Pending():
            show(task, deployment_id, adjust(task, service, deployment_id))
        case verdict.Failed(reason):
            show(task, deployment_id, reason)
        case verdict.Done() if policy.stays_resident(node):
            if lock(task, deployment_id):
                record.set_phase(task.node, Phase.RESIDENT)
        case verdict.Done():
            if not record.is_paused(node) and lock(task, deployment_id):
                finish(task, service, deployment)


def see_off(task: TaskManager) -> None:
    """Look once at a hypervisor that was told to leave. Takes a task with a shared lock."""
    if record.is_leaving(task.node.driver_internal_info):
        deployment_id = record.deployment(task.node)
        with suppress(NotFound):
            deployment = client.connect().deployment(deployment_id)
            progress.show(task, deployment)
            show(task, deployment_id, verdict.of_departure(deployment))


def adjust(task: TaskManager, service: client.Client, deployment_id: str) -> str | None:
    """Pass on the settings that have changed, or return why not.

    The others are left out, so that a change made in the image service itself stays.
    """
    wanted = policy.running(task.node)
    try:
        if policy.changes(record.policy(task.node), wanted.values) and lock(task, deployment_id):
            wanted = policy.running(task.node)
            service.adjust(deployment_id, policy.changes(record.policy(task.node), wanted.values))
            record.set_policy(task.node, wanted.values)
    except ServiceRefused as error:
        return f"The copy keeps its settings. {error}"
    return f"A setting has no effect. {wanted.problems[0]}" if wanted.problems else None


def finish(task: TaskManager, service: client.Client, deployment: client.Deployment) -> None:
    """Take the steps in an order that leaves the node bootable wherever they stop."""
    node = task.node
    try:
        task.driver.boot.switch_to_disk(task)
        if deployment.state != "revoked":
            service.release(deployment.id)
    except (exception.IronicException, sushy.exceptions.SushyError, OSError) as error:
        record.pause(node, RETRY_SECONDS)
        problem = f"The disk is filled, but the hypervisor cannot leave yet. {error}"
        show(task, deployment.id, publisher.mask(problem))
        return
    show(task, deployment.id, verdict.of_departure(deployment))
    record.set_complete(node, LEAVING_SECONDS)
    LOG.info("Node %s boots from its disk; released deployment %s", node.uuid, deployment.id)


def show(task: TaskManager, deployment_id: str, problem: str | None) -> None:
    """Keep a problem in ``last_error``, which a power sync clears, but log it only once."""
    shown = task.node.last_error or ""
    ours = shown.removeprefix(_PREFIX) if shown.startswith(_PREFIX) else None
    if problem == ours == record.problem(task.node) or not lock(task, deployment_id):
        return
    node = task.node
    if problem is None:
        if (node.last_error or "").startswith(_PREFIX):
            node.last_error = None
    elif problem == record.problem(node):
        node.last_error = _PREFIX + problem
    else:
        LOG.error("Node %s: %s", node.uuid, problem)
        manager_utils.node_history_record(
            node, event=_PREFIX + problem, event_type=states.DEPLOYING, error=True
        )
    record.set_problem(node, problem)


def lock(task: TaskManager, deployment_id: str) -> bool:
    """Lock the node, and tell whether it is still the one that was looked at."""
    phase = record.phase(task.node.driver_internal_info)
    task.upgrade_lock(retry=False)
    node = task.node
    return (
        node.provision_state == states.ACTIVE
        and record.phase(node.driver_internal_info) is phase
        and record.deployment(node) == deployment_id
    )
