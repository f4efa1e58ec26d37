"""Follow a hypervisor that stays under its instance, and see it off when its policy changes.

The node keeps its boot media and its key. The image service wakes the hypervisor, so a look here
costs the instance nothing.
"""

from typing import Any

from ironic.common import states
from ironic.conductor import periodics
from ironic.conductor.task_manager import TaskManager

from lostwax_ironic import client, finishing, journal, policy, polling, progress, record, verdict
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import NotFound


class Watch:
    """Holds the periodic task."""

    @periodics.node_periodic(
        purpose="watching a resident hypervisor",
        spacing=lambda: CONF.lostwax.resident_poll_interval,
        filters={"reserved": False},
        predicate_extra_fields=["driver_internal_info"],
        predicate=record.is_resident,
    )
    def poll(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Look once at a node. Takes a task with a shared lock."""
        with polling.contained(task):
            # A hand-over revokes the source, whose disk must not become its boot device for that.
            if record.is_resident(task.node) and not journal.is_open(task.node):
                _poll(task)


def _poll(task: TaskManager) -> None:
    service, deployment_id = client.connect(), record.deployment(task.node)
    try:
        deployment = service.deployment(deployment_id)
    except NotFound:
        deployment = client.Deployment(deployment_id, "revoked", completed=True)
    progress.show(task, deployment)
    # In a rescue or in service steps, the node's boot path is the agent's.
    if task.node.provision_state != states.ACTIVE or task.node.maintenance:
        return

    if record.is_fenced(task.node) and deployment.state == "revoked":
        # Its disk must not become the boot device.
        finishing.show(task, deployment_id, "The fenced deployment has ended. Rebuild the node.")
        return
    # Someone may have sent it away in the image service itself.
    if deployment.state != "revoked" and deployment.policy == policy.RESIDENT:
        problem = finishing.adjust(task, service, deployment_id)
        if policy.stays_resident(task.node):
            finishing.show(task, deployment_id, verdict.of_departure(deployment) or problem)
            return
    if not record.is_paused(task.node) and finishing.lock(task, deployment_id):
        record.set_policy(task.node, {**record.policy(task.node), "policy": policy.VANISH})
        finishing.finish(task, service, deployment)
