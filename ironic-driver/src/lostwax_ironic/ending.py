"""End a deployment, however far it has come."""

from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules import agent_base

from lostwax_ironic import network, power, progress, record, revocation


def stop(task: TaskManager) -> None:
    """Power the node off, unless the operator has ruled that out."""
    if not task.node.disable_power_off:
        power.switch_off(task)


def clean_up(task: TaskManager) -> None:
    """Revoke, power off and eject. Safe to repeat, and owed until it has worked."""
    node = task.node
    cause = node.last_error
    if cause:
        record.set_failure(node, cause)
    progress.fail(task)
    revocation.end_deployment(node)
    try:
        stop(task)
        network.after_hypervisor(task)
        agent_base.AgentBaseMixin().clean_up(task)
        record.set_cleaned_up(node)
    finally:
        # A power action clears last_error, which says why the deployment failed.
        node.last_error = cause
        node.save()
