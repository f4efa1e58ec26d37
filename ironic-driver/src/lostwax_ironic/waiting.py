"""Resume or fail a node whose deploy step waits for the image service."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ironic.common import async_steps, states
from ironic.conductor import deployments, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import client, fallback, progress, record, refusal, verdict
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadOption, ServiceError, ServiceFailed, ServiceUnreachable
from lostwax_ironic.record_types import Wait

_Look = Callable[[TaskManager, float, bool], verdict.Verdict]
"""Takes the seconds waited, and whether another conductor began the wait."""


def _look_at_import(task: TaskManager, elapsed: float, _inherited: bool) -> verdict.Verdict:
    image = client.connect().image(record.image(task.node))
    if image:
        progress.show(task, image)
    return verdict.of_import(image, elapsed)


def _look_at_boot(task: TaskManager, elapsed: float, inherited: bool) -> verdict.Verdict:
    deployment = client.connect().deployment(record.deployment(task.node))
    progress.show(task, deployment)
    if inherited and not (verdict.is_heard(deployment) or deployment.error):
        # The media may have gone with that conductor, and the firmware does not try twice.
        return verdict.Repeat()
    outcome: verdict.Verdict = task.driver.deploy.judge_boot(task, deployment, elapsed)
    return outcome


_LOOKS: dict[str, _Look] = {"import_image": _look_at_import, "deploy": _look_at_boot}


def is_waiting(node: Node) -> bool:
    """Tell whether the node waits in one of our steps, not in another interface's."""
    step = node.deploy_step or {}
    return (
        node.provision_state == states.DEPLOYWAIT
        and step.get("interface") == "deploy"
        and step.get("step") in _LOOKS
    )


def poll(
    task: TaskManager, spawn_worker: Callable[..., Any], conductor_id: int | None = None
) -> None:
    """Look once at a waiting node. Takes a task with a shared lock."""
    wait = record.wait(task.node)
    if wait is None or not is_waiting(task.node):
        return
    # Our own time limits name the cause, which [conductor]deploy_callback_timeout cannot.
    task.node.touch_provisioning()

    inherited = conductor_id not in (None, task.node.conductor_affinity)
    outcome, outage_since = _look(task, wait, inherited)
    if outcome == verdict.Pending() and outage_since == wait.outage_since:
        return
    task.upgrade_lock(retry=False)
    node = task.node
    if record.wait(node) != wait or not is_waiting(node):
        return
    is_booted = outcome == verdict.Done() and record.is_copying(node)
    if inherited and not is_booted and outcome != verdict.Pending():
        # This conductor makes the media. Those of a running instance wait for Ironic's take-over.
        node.conductor_affinity = conductor_id
    if isinstance(outcome, verdict.Unfit) and outcome.lasting:
        refusal.remember(node, outcome.reason)
    elif is_booted:
        refusal.forget(node)

    match outcome:
        case verdict.Pending():
            record.set_wait(node, replace(wait, outage_since=outage_since))
        case verdict.Unfit(reason) if fallback.is_possible(node):
            _resume(task, spawn_worker, fallback.hand_over, reason)
        case verdict.Failed(reason):
            message = f"Deployment of node {node.uuid} failed. {reason}"
            manager_utils.deploying_error_handler(task, message, reason)
        case verdict.Done() | verdict.Repeat():
            async_steps.set_node_flags(node, skip_current_step=outcome == verdict.Done())
            _resume(task, spawn_worker, deployments.continue_node_deploy)


def _resume(
    task: TaskManager, spawn_worker: Callable[..., Any], work: Callable[..., Any], *more: object
) -> None:
    # notify_conductor_resume_deploy drops the lock before the node leaves its wait state. The next
    # poll could then resume it twice, and so skip the following wait.
    task.process_event(
        "resume",
        callback=spawn_worker,
        call_args=(work, task, *more),
        err_handler=manager_utils.provisioning_error_handler,
    )


def _look(task: TaskManager, wait: Wait, inherited: bool) -> tuple[verdict.Verdict, float | None]:
    """Return the verdict, and since when the service has been out of order if it is."""
    if wait.unfit:
        return verdict.Unfit(wait.unfit), None
    now = time.time()
    try:
        return _LOOKS[task.node.deploy_step["step"]](task, now - wait.since, inherited), None
    except (ServiceUnreachable, ServiceFailed) as error:
        since = wait.outage_since or now
        limit = CONF.lostwax.outage_timeout
        if now - since < limit:
            return verdict.Pending(), since
        return verdict.Failed(f"{error}. Gave up after {limit} s ([lostwax]outage_timeout)."), since
    except (ServiceError, BadOption) as error:
        return verdict.Failed(str(error)), None
