"""The ``lostwax-flat`` and ``lostwax-neutron`` network interfaces."""

from typing import Any

from ironic.common import exception
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.network import common, flat, neutron
from ironic.objects.port import Port

from lostwax_ironic import network_link, network_neutron, network_ports, record
from lostwax_ironic.errors import BadField
from lostwax_ironic.network_ports import PROVISIONING_VIF, View


class KeepsManagementPort(common.NeutronVIFPortIDMixin):
    """Keeps the management port from the tenant, and connected while a hypervisor needs it.

    Only Ironic's own exceptions reach the API's caller with their text and status.
    """

    def vif_attach(self, task: TaskManager, vif_info: dict[str, Any]) -> None:
        """Attach a VIF as Ironic does, but not to the management port or its port group."""
        try:
            reserved = network_ports.reserved(task)
        except BadField as error:
            raise exception.InvalidParameterValue(str(error)) from error
        if not reserved:
            super().vif_attach(View(task), vif_info)
            return

        vif, port = vif_info["id"], reserved[0]
        # The rest of its group goes with it, since a switch sets up a group as one.
        reserved += [each for each in task.ports if each.portgroup_id == (port.portgroup_id or -1)]
        refusal = f"Unable to attach VIF {vif}"
        whose = f"{port.address} is the management port, which Lostwax keeps for its hypervisor"
        for each in reserved:
            if network_ports.vif(each) == vif:
                raise exception.VifAlreadyAttached(
                    object_type=type(each).__name__, vif=vif, object_uuid=each.uuid
                )
            if each.uuid in (vif_info.get("port_uuid"), vif_info.get("portgroup_uuid")):
                raise exception.NoFreePhysicalPorts(
                    f"{refusal} to {each.uuid}: {whose}, with any port group that holds it. "
                    "Name another port, or none."
                )
        try:
            super().vif_attach(View(task, without=reserved), vif_info)
        except exception.NoFreePhysicalPorts:
            raise exception.NoFreePhysicalPorts(
                f"{refusal}: no free port reaches its network. {whose}, with any port group that "
                "holds it. Add a port, or give the node Ironic's own network interface and "
                "deploy it with direct."
            ) from None

    def port_changed(self, task: TaskManager, port_obj: Port) -> None:
        """Keep a port that a hypervisor is using out of port groups, which the tenant may have."""
        joins = "portgroup_id" in port_obj.obj_what_changed() and port_obj.portgroup_id
        if joins and record.needs_media(task.node):
            port = network_ports.management(task)
            if port and port.uuid == port_obj.uuid:
                raise exception.Conflict(
                    f"Port {port.uuid} cannot join a port group while the hypervisor uses it."
                )
        super().port_changed(task, port_obj)

    def configure_tenant_networks(self, task: TaskManager) -> None:
        """Bind the tenant's ports, and take back a management port that was lent to the agent."""
        link = record.link(task.node)
        if link and not link.plugged and record.needs_media(task.node):
            network_link.plug(task)
        super().configure_tenant_networks(View(task))


def _spare_hypervisor(task: TaskManager) -> View:
    """Hide a plugged management port: Ironic deletes a network's ports by their addresses."""
    port = network_ports.management(task) if network_link.is_plugged(task.node) else None
    return View(task, without=[port] if port else [])


class LostwaxNeutron(KeepsManagementPort, neutron.NeutronNetwork):
    """Ironic's ``neutron``, with a management port that is never the tenant's."""

    def _add_network(self, task: TaskManager, *args: Any) -> Any:
        # A switch port is on one network at a time, and deleting ours later would cut off the
        # agent. No hypervisor runs on a node that is about to boot one.
        network_link.unplug(task)
        return super()._add_network(View(task), *args)

    def _remove_network(self, task: TaskManager, *args: Any) -> None:
        super()._remove_network(_spare_hypervisor(task), *args)


class LostwaxFlat(KeepsManagementPort, flat.FlatNetwork):
    """Ironic's ``flat``, with a management port that is never the tenant's.

    There the agent boots on the tenant's VIF. The port that boots from the network has none here,
    so it gets a Neutron port of its own for as long as the agent runs.
    """

    def add_provisioning_network(self, task: TaskManager) -> None:
        """Connect the agent for a deployment."""
        super().add_provisioning_network(task)
        _plug_agent(task)

    def remove_provisioning_network(self, task: TaskManager) -> None:
        """Disconnect it again."""
        super().remove_provisioning_network(task)
        _unplug_agent(task)

    def add_rescuing_network(self, task: TaskManager) -> None:
        """Connect the agent for a rescue."""
        super().add_rescuing_network(task)
        _plug_agent(task)

    def remove_rescuing_network(self, task: TaskManager) -> None:
        """Disconnect it again."""
        super().remove_rescuing_network(task)
        _unplug_agent(task)

    def add_servicing_network(self, task: TaskManager) -> None:
        """Connect the agent for service steps."""
        super().add_servicing_network(task)
        _plug_agent(task)

    def remove_servicing_network(self, task: TaskManager) -> None:
        """Disconnect it again."""
        super().remove_servicing_network(task)
        _unplug_agent(task)

    def _add_service_network(self, task: TaskManager, *args: Any) -> Any:
        # A network takes each MAC address once.
        network_link.unplug(task)
        return super()._add_service_network(task, *args)

    def _remove_service_network(self, task: TaskManager, *args: Any) -> None:
        super()._remove_service_network(_spare_hypervisor(task), *args)


def _plug_agent(task: TaskManager) -> None:
    network_link.unplug(task)
    _unplug_agent(task)
    port = network_ports.management(task)
    if port and not network_ports.vif(port):
        made = network_neutron.create(task, port, name=network_neutron.AGENT)
        network_ports.note(port, PROVISIONING_VIF, made.id)


def _unplug_agent(task: TaskManager) -> None:
    network_neutron.delete(task, name=network_neutron.AGENT)
    for port in _spare_hypervisor(task).ports:
        if PROVISIONING_VIF in port.internal_info:
            network_ports.note(port, PROVISIONING_VIF, None)
