"""The tenant's NICs, whose MAC addresses the two BMCs swap.

An address that is set by Redfish holds from the next power-on, with or without a hypervisor.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import sushy
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from ironic.objects.port import Port

from lostwax_ironic import bmc, management_nic, network_ports, sharing
from lostwax_ironic.errors import MacNotSet, Refused
from lostwax_ironic.fence import addresses
from lostwax_ironic.journal import Entry, Nic, Role


def tenant_ports(task: TaskManager) -> list[Port]:
    """Return the node's ports but the hypervisor's."""
    label = task.node.name or task.node.uuid
    if sharing.is_on(task.node):
        problem = f"Node {label} shares its management NIC, whose address cannot move"
        raise Refused(problem=problem, cure="deploy the instance anew on the other node")
    management = management_nic.mac(task)
    ports = [port for port in task.ports if port.address != management]
    if any(port.portgroup_id for port in ports):
        problem = f"Node {label} has a port group, which cannot move"
        raise Refused(problem=problem, cure="deploy the instance anew on the other node")
    return ports


def survey(task: TaskManager, *, must_swap: bool) -> tuple[Nic, ...]:
    """List the tenant's NICs in the BMC's order, which is the same on like machines."""
    node, system = task.node, bmc.system(task.node)
    paths: dict[str, str] = {}
    with suppress(sushy.exceptions.MissingAttributeError, sushy.exceptions.ResourceNotFoundError):
        members = system.ethernet_interfaces.get_members()
        paths = {_normal(each.mac_address): each.path for each in members}

    found = []
    for port in tenant_ports(task):
        path = paths.get(port.address)
        try:
            if path is None:
                reason = "it lists no EthernetInterface with that address"
                raise MacNotSet(node=node.name or node.uuid, address=port.address, reason=reason)
            # Only a write tells whether it takes one.
            _write(node, system, path, port.address)
        except MacNotSet as error:
            if must_swap:
                raise Refused(problem=error, cure="use --cold, which can do without") from error
            path = None
        given = ",".join(addresses.assigned(port)) or None
        found.append(Nic(port.uuid, port.address, path, network_ports.vif(port), given))
    return tuple(sorted(found, key=_place))


def swaps(entry: Entry) -> bool:
    """Tell whether the instance keeps its addresses. A cold migration may have to do without."""
    is_even = len(entry.nics) == len(entry.peer_nics)
    return is_even and all(nic.interface for nic in (*entry.nics, *entry.peer_nics))


def pairs(entry: Entry) -> list[tuple[Nic, Nic]]:
    """Return each NIC of the source that moves, with the one that takes its place."""
    is_source = entry.role is Role.SOURCE
    old, new = (entry.nics, entry.peer_nics) if is_source else (entry.peer_nics, entry.nics)
    in_use = [nic for nic in old if nic.vif or nic.addresses]
    return list(zip(old if swaps(entry) else in_use, new, strict=False))


def take_peers_addresses(node: Node, entry: Entry) -> None:
    """Give a node that is off the other's addresses."""
    if swaps(entry):
        _set(node, zip(entry.nics, entry.peer_nics, strict=True))


def restore_addresses(node: Node, entry: Entry) -> None:
    """Undo that, however far it got."""
    if swaps(entry):
        _set(node, zip(entry.nics, entry.nics, strict=True))


def _set(node: Node, wanted: Iterable[tuple[Nic, Nic]]) -> None:
    system = bmc.system(node)
    for nic, model in wanted:
        path = str(nic.interface)
        if _address(system._conn.get(path).json()) != model.address:
            _write(node, system, path, model.address)


def _write(node: Node, system: bmc.System, path: str, address: str) -> None:
    """Set an address, and believe only what the BMC shows afterwards. sushy has no such call."""
    label = node.name or node.uuid
    try:
        before = system._conn.get(path)
        etag = before.headers.get("ETag") or before.json().get("@odata.etag")
        system._conn.patch(path, data={"MACAddress": address}, etag=etag)
        shown = _address(system._conn.get(path).json())
    except sushy.exceptions.HTTPError as error:
        raise MacNotSet(node=label, address=address, reason=error) from error
    if shown != address:
        raise MacNotSet(node=label, address=address, reason=f"it goes on showing {shown}")


def _address(interface: Mapping[str, Any]) -> str:
    return _normal(interface.get("MACAddress"))


def _normal(address: str | None) -> str:
    return (address or "").lower().replace("-", ":")


def _place(nic: Nic) -> list[str]:
    """Sort ``NIC.2`` before ``NIC.10``."""
    parts = re.split(r"(\d+)", nic.interface or nic.address)
    return [part.zfill(10) if part.isdigit() else part for part in parts]
