"""What a deployment asks of the node's network, whichever interface that has."""

from ironic.common import exception
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.network import noop
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import (
    client,
    management_nic,
    network_interfaces,
    network_link,
    network_ports,
    policy,
    record,
    sharing,
)
from lostwax_ironic.errors import BadField, Unsupported
from lostwax_ironic.polling import RETRY_SECONDS
from lostwax_ironic.record_types import Phase

LOG = log.getLogger(__name__)


def obstacle(task: TaskManager) -> Unsupported | None:
    """Return why the node's network rules out a hypervisor, if it does."""
    name = task.node.get_interface("network")
    is_noop = isinstance(task.driver.network, noop.NoopNetwork)
    if not (is_noop or network_ports.uses_neutron(task)):
        return Unsupported(
            what=f"the network interface {name}", cure="use noop, lostwax-flat or lostwax-neutron"
        )
    if sharing.is_on(task.node):
        return _unshareable(task)
    if is_noop:
        return None
    try:
        mac = management_nic.mac(task)
        is_resident = policy.stays_resident(task.node)
    except BadField:
        return None  # Validation names the field.

    is_stock = not isinstance(task.driver.network, network_interfaces.KeepsManagementPort)
    change = (
        f"add lostwax-{name} to enabled_network_interfaces, and run: baremetal node set "
        f"{task.node.uuid} --network-interface lostwax-{name}"
    )
    if vifs := [vif for each in network_ports.reserved(task) if (vif := network_ports.vif(each))]:
        return Unsupported(
            what=f"a tenant's VIF ({vifs[0]}) on the management port {mac} or its port group",
            cure=f"the interface {name} puts VIFs there, so detach it, {change}"
            if is_stock
            else "detach the VIF and attach it again",
        )
    if is_stock and is_resident:
        # It would not bring the port back after a rescue or service steps.
        return Unsupported(what=f"resident instances on the network interface {name}", cure=change)
    return _unswitchable(task, mac) if network_ports.is_switched(task) else None


def _unshareable(task: TaskManager) -> Unsupported | None:
    if network_ports.is_switched(task):
        return Unsupported(
            what=f"a shared NIC on the network interface {task.node.get_interface('network')}, "
            "which takes its switch port off the provisioning network",
            cure="use noop, flat or lostwax-flat",
        )
    if policy.stays_resident(task.node):
        return Unsupported(
            what="a shared NIC under a resident or fenced instance",
            cure="use the policy vanish, or a node with a management NIC of its own",
        )
    return None


def _unswitchable(task: TaskManager, mac: str) -> Unsupported | None:
    port = network_ports.management(task)
    if port is None or not port.local_link_connection:
        return Unsupported(
            what=f"a management NIC ({mac}) whose place on the switch is unknown",
            cure="give the node a port with that address and a local_link_connection",
        )
    if port.is_smartnic:
        return Unsupported(
            what=f"a smart NIC ({mac}) as the management NIC",
            cure="name another in driver_info/lostwax_management_mac",
        )
    return None


def connect(task: TaskManager) -> None:
    """Put the management NIC where a hypervisor reaches the image service."""
    # A network takes each MAC address once, and a shared NIC's is the VIF's.
    if network_ports.uses_neutron(task) and not sharing.is_on(task.node):
        network_link.plug(task)


def before_hypervisor(task: TaskManager) -> None:
    """Connect the management NIC and the tenant's ports of a node that is off."""
    # VIFs can be attached and ports changed after validation, during the image's import.
    if problem := obstacle(task):
        raise problem
    connect(task)
    task.driver.network.configure_tenant_networks(task)


def is_owed(node: Node) -> bool:
    """Tell whether ``after_hypervisor`` has work to do, once the node's keys are dead."""
    link = record.link(node)
    if link is None or record.needs_media(node):
        return False
    return link.plugged or record.phase(node.driver_internal_info) is not Phase.COMPLETE


def keys_are_dead(task: TaskManager) -> bool:
    """Ask the image service whether it has revoked all the node's deployments."""
    deployments = client.connect().deployments_of(task.node.uuid)
    return all(deployment.state == "revoked" for deployment in deployments)


def after_hypervisor(task: TaskManager) -> None:
    """Take the management NIC off the provisioning network, if nothing can need it there.

    Safe to call at any time with an exclusive lock. What an outage prevents stays on record,
    and ``departure`` makes up for it.
    """
    node = task.node
    try:
        if not (is_owed(node) and keys_are_dead(task)):
            return
        network_link.unplug(task)
    except exception.IronicException as error:
        LOG.warning("The management port of node %s stays for now. %s", node.uuid, error)
        network_link.keep(node, RETRY_SECONDS)
        return
    if record.phase(node.driver_internal_info) is not Phase.COMPLETE:
        network_link.forget(task)
