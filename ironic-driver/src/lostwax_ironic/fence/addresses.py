"""An instance's addresses. They are Neutron's word or the operator's, and never the tenant's."""

from ipaddress import ip_address

from ironic.conductor.task_manager import TaskManager
from ironic.objects.port import Port
from ironic.objects.portgroup import Portgroup

from lostwax_ironic import fields, management_nic, network_neutron, network_ports
from lostwax_ironic.errors import BadField
from lostwax_ironic.record_types import Hosts

_EXTRA = "lostwax_addresses"


def survey(task: TaskManager) -> Hosts:
    """Return the addresses of the tenant's ports, each with the MAC addresses that may have it."""
    management = management_nic.mac(task)
    hosts: dict[str, set[str]] = {}
    for holder in (*task.ports, *task.portgroups):
        if holder.address == management:
            continue
        for address in (*assigned(holder), *_of_vif(task, holder)):
            hosts.setdefault(address, set()).update(_macs(task, holder))
    return {address: sorted(macs) for address, macs in hosts.items()}


def assigned(holder: Port | Portgroup) -> list[str]:
    """Return the addresses that the operator has given a port or a port group."""
    try:
        return [_host(word) for word in fields.listed(holder.extra.get(_EXTRA) or [])]
    except ValueError as error:
        problem = f"must list addresses such as 192.0.2.5, but {error}"
        raise BadField(field=f"extra/{_EXTRA} of {holder.address}", problem=problem) from None


def assign(port: Port, addresses: str | None) -> None:
    """Replace those of a port. They go with commas between."""
    rest = {name: value for name, value in port.extra.items() if name != _EXTRA}
    port.extra = {**rest, _EXTRA: addresses} if addresses else rest
    port.save()


def _host(text: str) -> str:
    address = ip_address(text)
    # The image service would refuse the rules of all the cluster's members.
    if address.is_multicast or address.is_unspecified or "%" in text:
        raise ValueError(f"{text} is no host's")
    return str(address)


def _of_vif(task: TaskManager, holder: Port | Portgroup) -> list[str]:
    vif = network_ports.vif(holder)
    if not (vif and network_ports.uses_neutron(task)):
        return []
    with network_neutron.connect(task, "show the instance's addresses") as api:
        # One that the tenant has deleted is not listed, and its addresses may be another's by now.
        return [
            str(ip_address(each["ip_address"]))
            for port in api.ports(id=vif)
            for each in port.fixed_ips
        ]


def _macs(task: TaskManager, holder: Port | Portgroup) -> set[str]:
    """A bond speaks with the group's address, or with that of any of its ports."""
    is_group = isinstance(holder, Portgroup)
    members = [port for port in task.ports if is_group and port.portgroup_id == holder.id]
    return {each.address for each in (holder, *members) if each.address}
