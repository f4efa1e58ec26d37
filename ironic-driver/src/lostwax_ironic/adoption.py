"""Adopt a node on which a hypervisor still runs: after a lost database, or from another Ironic."""

from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import boot, client, devices, guard, orphans, policy, record
from lostwax_ironic.fence import admission

LOG = log.getLogger(__name__)


def find(node: Node) -> client.Deployment | None:
    """Return the deployment that has the disk of the node with this UUID, if one lives."""
    deployments = client.connect().deployments_of(node.uuid)
    bound = [each for each in deployments if each.state in ("streaming", "complete")]
    return bound[-1] if bound else None


def prepare(task: TaskManager) -> None:
    """Take that deployment on record. The polls then finish it like any other."""
    node = task.node
    deployment = find(node)
    if deployment is None:
        return
    if obstacle := boot.obstacle(task):
        raise obstacle
    task.driver.boot.validate_hypervisor(task)
    if deployment.fence:
        if obstacle := admission.obstacle(node):
            raise obstacle
        record.set_fence(node, admission.place(task, deployment.id))
    take_on(node, deployment)


def take_on(node: Node, deployment: client.Deployment) -> None:
    """Do that for a node that has been found fit."""
    # Its fate was chosen at its start: the defaults of this Ironic must not send it away.
    if deployment.policy != policy.of(node)["policy"]:
        node.set_instance_info("lostwax_policy", deployment.policy)
    client.connect().claim(deployment.id, orphans.creator())
    record.set_deployment(node, deployment.id)
    record.set_policy(
        node, {"policy": deployment.policy, "background_copy": deployment.background_copy}
    )
    if deployment.policy == policy.RESIDENT:
        record.set_hidden(node, devices.hidden(node))
    guard.remember(node)
    record.begin(node)
    LOG.info("Adopted node %s with deployment %s", node.uuid, deployment.id)
