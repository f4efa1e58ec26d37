"""Our part in Ironic's ``autodetect``: which nodes stream, and what the others get instead.

Ironic asks once, and keeps the chosen interface until the node is cleaned. What shows only later,
or with a rebuild, is handed to the next interface in the same deployment.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile

from ironic.common import async_steps, driver_factory, exception, states
from ironic.conductor import deployments, steps as conductor_steps, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import (
    adoption,
    fence_wish,
    images,
    management_nic,
    names,
    progress,
    record,
    refusal,
    request,
    stored,
)
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField, CannotFallBack, Unsupported

LOG = log.getLogger(__name__)

PROPERTY = "lostwax_fallback"
"""Says why the node's instance is not streamed."""

_AGENTS_WORK = (states.CLEANING, states.DELETING, states.SERVICING)


def choose(task: TaskManager) -> bool:
    """Answer ``autodetect``, which also asks before cleaning, servicing, adoption and take-over."""
    node = task.node
    if record.is_live(node):
        # Nothing else would end the deployment.
        return True
    if node.provision_state == states.ADOPTING:
        return adoption.find(node) is not None
    if node.provision_state in _AGENTS_WORK:
        return False
    reason = None if _is_ours_alone(node) else why_not(task)
    if not task.shared:
        explain(node, reason)
    return reason is None


def _is_ours_alone(node: Node) -> bool:
    return stored.is_wanted(node) or fence_wish.is_wanted(node)


def why_not(task: TaskManager) -> str | None:
    """Return why ``autodetect`` should pass us over. A mistake in a field is no such reason."""
    try:
        request.validate(task)
    except Unsupported as obstacle:
        return str(obstacle)
    except exception.InvalidParameterValue:
        pass
    return _lacks_management_nic(task) or refusal.standing(task.node)


def _lacks_management_nic(task: TaskManager) -> str | None:
    try:
        management_nic.mac(task)
    except BadField as error:
        if not task.node.driver_info.get("lostwax_management_mac"):
            return str(error)
    return None


def explain(node: Node, reason: str | None) -> None:
    """Put the reason on a node that is locked, and in its history. None takes it off."""
    if reason and reason != node.properties.get(PROPERTY):
        LOG.info("Node %s is not streamed. %s", node.uuid, reason)
        manager_utils.node_history_record(
            node, event=f"Not streamed. {reason}", event_type=states.DEPLOYING
        )
    record.set_property(node, PROPERTY, reason)


def is_possible(node: Node) -> bool:
    """Tell whether ``autodetect`` chose us for the node, and has another interface to offer."""
    return (
        node.driver_internal_info.get("original_deploy_interface") == "autodetect"
        and "deploy_interface" not in node.instance_info
        and not _is_ours_alone(node)
        and bool(_successors())
    )


def pending(task: TaskManager) -> str | None:
    """Return why a node that ``autodetect`` once gave us is not for us now."""
    return why_not(task) if is_possible(task.node) else None


def validate(task: TaskManager, reason: str) -> None:
    """Check the node as the next interface would, so that a rebuild fails before it destroys."""
    with _as_successor(task) as name:
        try:
            task.driver.deploy.validate(task)
        except exception.InvalidParameterValue as error:
            raise CannotFallBack(reason=reason.rstrip("."), name=name, problem=error) from error


def defer(task: TaskManager, reason: str) -> str:
    """End a deploy step with a wait, after which ``hand_over`` runs."""
    # It runs with the conductor's rights, which must not open an image to this request.
    images.check_access(task.node, task.context)
    record.start_wait(task.node, unfit=reason)
    return str(states.DEPLOYWAIT)


@manager_utils.fail_on_error(manager_utils.deploying_error_handler, "Cannot fall back")
def hand_over(task: TaskManager, reason: str) -> None:
    """End our deployment of a node that is ``deploying``, and go on with the next interface."""
    node = task.node
    try:
        validate(task, reason)
    except CannotFallBack as error:
        manager_utils.deploying_error_handler(task, str(error))
        return
    info = node.driver_internal_info
    done = info["deploy_steps"][: info["deploy_step_index"]]

    progress.clear(node)
    task.driver.deploy.clean_up(task)
    record.forget(node)
    explain(node, reason)
    _switch(task)
    # What an earlier step's agent left would make the next interface think that its own runs.
    async_steps.remove_node_flags(node)
    for name in ("steps_validated", "agent_cached_deploy_steps"):
        node.del_driver_internal_info(name)
    node.save()

    task.driver.deploy.prepare(task)
    conductor_steps.set_node_deployment_steps(task, skip_missing=True)
    steps = task.node.driver_internal_info["deploy_steps"]
    remaining = list(dropwhile(lambda step: conductor_steps.find_step(done, step), steps))
    deployments.do_next_deploy_step(task, len(steps) - len(remaining))


def reset(task: TaskManager) -> None:
    """Give ``autodetect`` back a node that has no instance.

    Ironic does after cleaning, but not when the interface that it chose refused the request.
    """
    task.driver.deploy.restore_interface(task)
    explain(task.node, None)


def _successors() -> list[str]:
    return list(dropwhile(names.SERVER.__ne__, CONF.autodetect_deploy_interfaces))[1:]


def _switch(task: TaskManager) -> str:
    """Choose as ``autodetect`` does, among the interfaces after ours."""
    hardware = driver_factory.get_hardware_type(task.node.driver)
    for name in _successors():
        task.node.deploy_interface = name
        task.driver.deploy = driver_factory.get_interface(hardware, "deploy", name)
        if task.driver.deploy.supports_deploy(task):
            break
    return str(task.node.deploy_interface)


@contextmanager
def _as_successor(task: TaskManager) -> Iterator[str]:
    ours = task.node.deploy_interface, task.driver.deploy
    try:
        yield _switch(task)
    finally:
        task.node.deploy_interface, task.driver.deploy = ours
