"""The network data of a config drive that was given as JSON.

Ironic writes it for a drive that has none, but gives up when a VIF is on a port group.
"""

from typing import Any

from ironic.common import neutron
from ironic.conductor.task_manager import TaskManager
from ironic.conf import CONF
from ironic.objects.port import Port
from ironic.objects.portgroup import Portgroup

from lostwax_ironic import management_nic, network_ports, sharing
from lostwax_ironic.errors import BadField

_SECTIONS = ("links", "networks", "services")


def complete(task: TaskManager, *, has_management_nic: bool = True) -> None:
    """Describe the tenant's VIFs in a drive that is silent about its network."""
    node = task.node
    drive = node.instance_info.get("configdrive")
    if not (isinstance(drive, dict) and network_ports.uses_neutron(task)):
        return
    given = drive.get("network_data")
    if isinstance(given, dict) and any(given.get(section) for section in _SECTIONS):
        if has_management_nic and not sharing.is_on(node):
            _check(task, given.get("links"))
    elif not CONF.conductor.disable_configdrive_check:
        node.set_instance_info("configdrive", {**drive, "network_data": _describe(task)})
        node.save()


def _check(task: TaskManager, links: object) -> None:
    mac = management_nic.mac(task)
    for link in links if isinstance(links, list) else []:
        if isinstance(link, dict) and str(link.get("ethernet_mac_address")).lower() == mac:
            raise BadField(
                field="The config drive's network_data",
                problem=f"has a link on {mac}, the management NIC, which the instance does not "
                "see: take that link out",
            )


def _describe(task: TaskManager) -> dict[str, list[Any]]:
    whole: dict[str, list[Any]] = {section: [] for section in _SECTIONS}
    holders = [each for each in (*task.portgroups, *task.ports) if network_ports.vif(each)]
    for number, holder in enumerate(holders):
        part = _describe_one(task, holder, number)
        for section in _SECTIONS:
            whole[section] += [each for each in part[section] if each not in whole[section]]
    return whole


def _describe_one(task: TaskManager, holder: Port | Portgroup, number: int) -> Any:
    # Some readers name an interface after its link, so the ids are short.
    is_bond = isinstance(holder, Portgroup)
    name = f"{'bond' if is_bond else 'iface'}{number}"
    part = neutron.get_neutron_port_data(
        name, network_ports.vif(holder), mac_address=holder.address, iface_type="phy"
    )
    (link,) = part["links"]
    link["id"] = name
    for network in part["networks"]:
        network["link"] = name
    if is_bond:
        ports = [port for port in task.ports if port.portgroup_id == holder.id]
        members = [
            {"id": f"{name}p{index}", "type": "phy", "ethernet_mac_address": port.address}
            for index, port in enumerate(ports)
        ]
        group = neutron.get_local_group_information(task, holder)
        link.update(group["bond_properties"], type="bond", bond_mode=group["bond_mode"])
        link["bond_links"] = [member["id"] for member in members]
        part["links"] += [{**member, "mtu": link["mtu"]} for member in members]
    return part
