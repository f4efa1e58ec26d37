"""Take a node off the network that may run without its fence, and let the operator put it back.

The node is in maintenance meanwhile, and the end of that is the operator's word.
"""

from dataclasses import replace

from ironic.common import states
from ironic.conductor import utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import network_link, network_ports, power, publisher, record
from lostwax_ironic.record_types import Fence

LOG = log.getLogger(__name__)


def close(task: TaskManager, fence: Fence, seconds: float) -> None:
    """Record it first, so that nobody powers the node on and any conductor finishes the job."""
    node = task.node
    reason = (
        f"Lostwax: the fenced instance's hypervisor was silent for {seconds:.0f} s while the node "
        "was on, so it is powered off and unbound. Check its console, firmware and management "
        "network, and then end the maintenance."
    )
    LOG.error("Node %s: %s", node.uuid, reason)
    node.maintenance, node.maintenance_reason = True, reason
    # Ironic would end the maintenance by itself after a power failure.
    node.fault = None
    record.set_fence(node, replace(fence, is_closed=True))
    manager_utils.node_history_record(node, event=reason, event_type=states.MONITORING)
    enforce(task)


def enforce(task: TaskManager) -> None:
    """Power off and unbind. Either is done even if the other fails."""
    try:
        power.switch_off(task)
    finally:
        fence = record.fence(task.node)
        if fence and not fence.is_unbound:
            task.driver.network.unconfigure_tenant_networks(network_ports.View(task))
            network_link.unplug(task)
            record.set_fence(task.node, replace(fence, is_unbound=True))


def reopen(task: TaskManager, fence: Fence) -> None:
    """Give the node its ports and its boot path back. It stays off."""
    # A BMC that was dead all along has left the old system running.
    power.switch_off(task)
    record.set_fence(task.node, replace(fence, is_unbound=False))
    task.driver.network.configure_tenant_networks(task)
    # The management port may have a new address.
    publisher.withdraw(task.node)
    task.driver.boot.take_over_hypervisor(task)
    record.set_fence(task.node, replace(fence, is_closed=False, is_unbound=False))
    LOG.info("Node %s may boot its fenced instance again", task.node.uuid)
