"""Which of a node's ports are the hypervisor's, and which the tenant may have."""

from collections.abc import Sequence
from typing import Any

from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.network import flat, neutron
from ironic.drivers.modules.network.common import NetType
from ironic.objects.port import Port
from ironic.objects.portgroup import Portgroup

from lostwax_ironic import management_nic, sharing

TENANT_VIF: str = NetType.TENANT.vif_key
PROVISIONING_VIF: str = NetType.PROVISIONING.vif_key


def is_switched(task: TaskManager) -> bool:
    """Tell whether Neutron moves the node's ports between networks."""
    return isinstance(task.driver.network, neutron.NeutronNetwork)


def uses_neutron(task: TaskManager) -> bool:
    """Tell whether the node has ``flat`` or ``neutron``, Ironic's or ours."""
    return is_switched(task) or isinstance(task.driver.network, flat.FlatNetwork)


def management(task: TaskManager) -> Port | None:
    """Return the management NIC's port, if the node tells which NIC that is and has one."""
    mac = management_nic.find_mac(task)
    return next((port for port in task.ports if port.address == mac), None)


def reserved(task: TaskManager) -> list[Port | Portgroup]:
    """Return the management port, and the port group that holds it, unless they are shared."""
    port = management(task)
    if port is None or sharing.is_on(task.node):
        return []
    return [port, *(group for group in task.portgroups if group.id == port.portgroup_id)]


def vif(port: Port | Portgroup) -> str | None:
    """Return the tenant's VIF on a port or port group."""
    return port.internal_info.get(TENANT_VIF) or None


def note(port: Port, key: str, value: str | None) -> None:
    """Set or delete a key of a port's ``internal_info``."""
    info = {name: old for name, old in port.internal_info.items() if name != key}
    port.internal_info = info if value is None else {**info, key: value}
    port.save()


class View:
    """A task as Ironic's own network code should see it, with some ports left out."""

    def __init__(self, task: TaskManager, without: Sequence[Port | Portgroup] = ()) -> None:
        self._task = task
        hidden = {each.uuid for each in without}
        self.ports = [port for port in task.ports if port.uuid not in hidden]
        self.portgroups = [group for group in task.portgroups if group.uuid not in hidden]
        # Ironic asks for local_link_connection, and waits for a binding, only under this name.
        self.node = task.node.obj_clone()
        if is_switched(task):
            self.node.network_interface = "neutron"
            self.node.instance_info.pop("network_interface", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task, name)
