"""Make sure that no key outlives its instance."""

from ironic.common import states
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import client, progress, publisher, record
from lostwax_ironic.errors import BadOption, ServiceError
from lostwax_ironic.record_types import Phase

LOG = log.getLogger(__name__)


def revoke_all(service: client.Client, node: Node) -> None:
    """Revoke the node's deployments.

    The service is asked for them, which also finds one whose creation the driver never heard of.
    """
    for deployment in service.deployments_of(node.uuid):
        if deployment.state != "revoked":
            service.revoke(deployment.id)
            LOG.info("Revoked deployment %s of node %s", deployment.id, node.uuid)


def end_deployment(node: Node) -> None:
    """Delete the node's media, and revoke its deployments now or once the service is back."""
    record.set_phase(node, Phase.REVOKING)
    publisher.withdraw(node)
    try:
        revoke_all(client.connect(), node)
    except (ServiceError, BadOption) as error:
        LOG.warning("Will revoke the deployments of node %s later. %s", node.uuid, error)
    else:
        record.set_phase(node, Phase.REVOKED)


def make_way(node: Node, *, streams: bool) -> None:
    """End a deployment that nobody else would, because the node has another deploy interface.

    Cleaning finds one too, after an adoption that was given up.
    """
    is_replaced = not streams and node.provision_state in (states.DEPLOYING, states.DELETING)
    if record.is_live(node) and (is_replaced or node.provision_state == states.CLEANING):
        end_deployment(node)
        record.set_cleaned_up(node)
        record.forget(node)
        progress.clear(node)


def catch_up(task: TaskManager) -> None:
    """Make up for a revocation that found the service down. Takes a task with a shared lock."""
    service = client.connect()
    # Fails during the outage, so that the node is not locked again and again for nothing.
    service.deployments_of(task.node.uuid)

    task.upgrade_lock(retry=False)
    if record.phase(task.node.driver_internal_info) is Phase.REVOKING:
        revoke_all(service, task.node)
        record.set_phase(task.node, Phase.REVOKED)
