"""After a hypervisor: its key dies, and then its port leaves the provisioning network.

Both are owed in any provision state, and whichever deploy interface the node has by then.
"""

from typing import Any

from ironic.common import states
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import client, journal, network, network_link, polling, record

LOG = log.getLogger(__name__)

# A hypervisor reports several times a second. A node that was reset boots without one.
SILENCE_SECONDS = 60
# One that was only cut off leaves when it hears of the revocation, and needs its port for that.
GRACE_SECONDS = 30


def _may_unplug(node: Node) -> bool:
    return network.is_owed(node) and not network_link.is_kept(node)


class Watch:
    """Holds the periodic task: one of an interface would see only that interface's nodes."""

    @polling.over_nodes(
        "clearing up after a hypervisor",
        ["driver_internal_info"],
        lambda node: record.has_released_key(node) or _may_unplug(node),
    )
    def poll(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Look once at a node. Takes a task with a shared lock."""
        # A cold transfer has a key and a management port of its own.
        if journal.is_open(task.node):
            return
        with polling.contained(task):
            if record.has_released_key(task.node):
                _end_key(task)
            elif network.keys_are_dead(task):
                task.upgrade_lock(retry=False)
            if not task.shared and _may_unplug(task.node):
                network.after_hypervisor(task)


def _end_key(task: TaskManager) -> None:
    """Revoke a released deployment whose hypervisor will not say farewell."""
    service = client.connect()
    live = [each for each in service.deployments_of(task.node.uuid) if each.state != "revoked"]
    if not all(_is_gone(task, deployment) for deployment in live):
        return
    seen = record.deployment(task.node)
    task.upgrade_lock(retry=False)
    node = task.node
    is_same = record.has_released_key(node) and record.deployment(node) == seen
    if not is_same or journal.is_open(node):
        return
    if live and node.power_state != states.POWER_OFF:
        network_link.keep(node, GRACE_SECONDS)
    for deployment in live:
        service.revoke(deployment.id)
        LOG.info("Revoked deployment %s of node %s: no farewell came", deployment.id, node.uuid)
    record.set_key_dead(node)


def _is_gone(task: TaskManager, deployment: client.Deployment) -> bool:
    report = deployment.hypervisor
    return (
        task.node.power_state == states.POWER_OFF
        or (report is not None and report.seconds_since_heard > SILENCE_SECONDS)
        # Whoever has the key can report, so there is a limit too.
        or not record.is_leaving(task.node.driver_internal_info)
    )
