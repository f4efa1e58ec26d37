"""The management NIC's link to the provisioning network, and the node's record of it.

The record is written first and cleared last, so that a conductor may die anywhere between.
"""

import time
from dataclasses import replace

from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import management_nic, network_neutron, network_ports, record
from lostwax_ironic.network_ports import PROVISIONING_VIF, TENANT_VIF
from lostwax_ironic.record_types import Link

LOG = log.getLogger(__name__)

# Ironic's own interfaces take a port with any VIF id for occupied, and skip an empty one when
# they list or bind. So this keeps even them from giving the port away.
_OCCUPIED = ""


def is_plugged(node: Node) -> bool:
    """Tell whether Neutron may have a port for the node's hypervisor."""
    link = record.link(node)
    return link is not None and link.plugged


def plug(task: TaskManager) -> None:
    """Give the hypervisor a new Neutron port, and keep its NIC from the tenant."""
    node, port = task.node, network_ports.management(task)
    unplug(task)
    if port is None:
        return
    record.set_link(node, Link(plugged=True))
    if network_ports.vif(port) is None:
        network_ports.note(port, TENANT_VIF, _OCCUPIED)

    wanted = management_nic.of(task).address
    made = network_neutron.create(task, port, wanted)
    if made is None:
        record.set_link(node, Link(plugged=False))
        return
    lease = None if wanted else network_neutron.lease(task, made)
    record.set_link(node, Link(plugged=True, vif=made.id, **(lease or {})))
    network_ports.note(port, PROVISIONING_VIF, made.id)
    LOG.info("The hypervisor of node %s has the Neutron port %s", node.uuid, made.id)


def unplug(task: TaskManager) -> None:
    """Delete the hypervisor's Neutron port, if there is one."""
    link = record.link(task.node)
    if link is None or not link.plugged:
        return
    network_neutron.delete(task)
    for port in task.ports:
        # The key may by now be that of an agent's port.
        if link.vif and port.internal_info.get(PROVISIONING_VIF) == link.vif:
            network_ports.note(port, PROVISIONING_VIF, None)
    record.set_link(task.node, Link(plugged=False))
    LOG.info("The management port of node %s has left the provisioning network", task.node.uuid)


def keep(node: Node, seconds: float) -> None:
    """Put off the next attempt to unplug."""
    if link := record.link(node):
        record.set_link(node, replace(link, kept_until=time.time() + seconds))


def is_kept(node: Node) -> bool:
    """Tell whether it is too early to unplug."""
    link = record.link(node)
    return link is not None and time.time() < link.kept_until


def forget(task: TaskManager) -> None:
    """Leave the ports of an unplugged node as Ironic's own drivers expect them."""
    for port in task.ports:
        if port.internal_info.get(TENANT_VIF) == _OCCUPIED:
            network_ports.note(port, TENANT_VIF, None)
    record.set_link(task.node, None)
