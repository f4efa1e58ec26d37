"""Resume or fail a node whose deploy step waits for the image service."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ironic.common import async_steps, states
from ironic.conductor import deployments
from ironic.conductor import utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import client, record, verdict
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadOption, ServiceError, ServiceUnreachable

_Look = Callable[[Node, float], verdict.Verdict]


def _look_at_import(node: Node, elapsed: float) -> verdict.Verdict:
    return verdict.of_import(client.connect().image(record.image(node)), elapsed)


def _look_at_boot(node: Node, elapsed: float) -> verdict.Verdict:
    return verdict.of_boot(client.connect().deployment(record.deployment(node)), elapsed)


_LOOKS: dict[str, _Look] = {"import_image": _look_at_import, "deploy": _look_at_boot}


def is_waiting(node: Node) -> bool:
    """Tell whether the node waits in one of our steps, not in another interface's."""
    step = node.deploy_step or {}
    return (
        node.provision_state == states.DEPLOYWAIT
        and step.get("interface") == "deploy"
        and step.get("step") in _LOOKS
    )


def poll(task: TaskManager, spawn_worker: Callable[..., Any]) -> None:
    """Look once at a waiting node. Takes a task with a shared lock."""
    wait = record.wait(task.node)
    if wait is None or not is_waiting(task.node):
        return
    # Our own time limits name the cause, which [conductor]deploy_callback_timeout cannot.
    task.node.touch_provisioning()

    outcome, outage_since = _look(task.node, wait)
    if outcome == verdict.Pending() and outage_since == wait.outage_since:
        return
    task.upgrade_lock(retry=False)
    if record.wait(task.node) != wait or not is_waiting(task.node):
        return

    match outcome:
        case verdict.Pending():
            record.set_wait(task.node, replace(wait, outage_since=outage_since))
        case verdict.Failed(reason):
            message = f"Deployment of node {task.node.uuid} failed. {reason}"
            manager_utils.deploying_error_handler(task, message, reason)
        case verdict.Done() | verdict.Repeat():
            async_steps.set_node_flags(task.node, skip_current_step=outcome == verdict.Done())
            # notify_conductor_resume_deploy drops the lock before the node leaves its wait
            # state. The next poll could then resume it twice, and so skip the following wait.
            task.process_event(
                "resume",
                callback=spawn_worker,
                call_args=(deployments.continue_node_deploy, task),
                err_handler=manager_utils.provisioning_error_handler,
            )


def _look(node: Node, wait: record.Wait) -> tuple[verdict.Verdict, float | None]:
    """Return the verdict, and since when the service has been unreachable if it is."""
    now = time.time()
    try:
        return _LOOKS[node.deploy_step["step"]](node, now - wait.since), None
    except ServiceUnreachable as error:
        since = wait.outage_since or now
        limit = CONF.lostwax.outage_timeout
        if now - since < limit:
            return verdict.Pending(), since
        return verdict.Failed(f"{error}. Gave up after {limit} s ([lostwax]outage_timeout)."), since
    except (ServiceError, BadOption) as error:
        return verdict.Failed(str(error)), None
