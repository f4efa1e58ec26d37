"""The NIC that the hypervisor takes for itself, and its address."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface

from ironic.conductor.task_manager import TaskManager

from lostwax_ironic import conf, fields, inspection, record
from lostwax_ironic.errors import BadField
from lostwax_ironic.record_types import Link

MIN_MTU, MAX_MTU = 1280, 9000
_MAC_FIELD = "driver_info/lostwax_management_mac"

PROPERTIES = {
    "lostwax_management_mac": "MAC address of the NIC that the hypervisor takes from the instance "
    "to reach the image service. Required unless exactly one port has pxe_enabled set.",
    "lostwax_address": "IPv4 address and prefix length of the management NIC, such as "
    "192.0.2.11/24, or 'dhcp'. Optional: Neutron gives the address, or else DHCP does.",
    "lostwax_gateway": "IPv4 address of the router to the image service, when lostwax_address "
    "is static and the service is on another subnet. Optional.",
    "lostwax_vlan": "802.1Q tag of the management NIC's traffic, from 1 to 4094. Optional: "
    "without it the traffic is untagged.",
    "lostwax_mtu": "MTU of the whole path from the management NIC to the image service, from 1280 "
    "to 9000. Optional: by default that of Neutron's provisioning network, or else 1500.",
}


@dataclass(frozen=True)
class ManagementNic:
    """Checked settings of the management NIC. Without an address it uses DHCP."""

    mac: str
    address: IPv4Interface | None = None
    gateway: IPv4Address | None = None
    vlan: int | None = None
    mtu: int | None = None


def of(task: TaskManager) -> ManagementNic:
    """Read the settings from the node's ``driver_info`` and ports, and else from Neutron's port."""
    info = task.node.driver_info
    link = record.link(task.node) or Link(plugged=False)
    address = _address(str(info.get("lostwax_address") or "dhcp").strip())
    gateway = info.get("lostwax_gateway")
    if link.address and not info.get("lostwax_address"):
        address, gateway = IPv4Interface(link.address), link.gateway
    elif address and not gateway:
        _check_neighbour(address)
    return ManagementNic(
        mac=mac(task),
        address=address,
        gateway=_gateway(str(gateway).strip(), address) if gateway else None,
        vlan=_number(task, "lostwax_vlan", 1, 4094),
        mtu=mtu(task) or link.mtu,
    )


def mtu(task: TaskManager) -> int | None:
    """Return the MTU of the path to the image service, if the node names one."""
    return _number(task, "lostwax_mtu", MIN_MTU, MAX_MTU)


def mac(task: TaskManager) -> str:
    """Return the management NIC's MAC address."""
    found = find_mac(task)
    if found is None:
        count = sum(bool(port.pxe_enabled) for port in task.ports)
        cause = "" if count else ". Inspection clears it, by [inspector]update_pxe_enabled"
        raise BadField(
            field=_MAC_FIELD,
            problem=f"must name the management NIC, because {count} of the node's ports have "
            f"pxe_enabled set, not exactly one{cause}",
        )
    return found


def find_mac(task: TaskManager) -> str | None:
    """Return the management NIC's MAC address, if the node tells which NIC that is."""
    if chosen := task.node.driver_info.get("lostwax_management_mac"):
        address = str(chosen).strip().lower().replace("-", ":")
        if not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", address):
            raise BadField(
                field=_MAC_FIELD,
                problem=f"is {chosen!r}, not a MAC address such as 52:54:00:12:34:56",
            )
        return address
    candidates = [str(port.address) for port in task.ports if port.pxe_enabled]
    if not candidates:
        inspected = inspection.management_mac(task.node)
        candidates = [str(port.address) for port in task.ports if port.address == inspected]
    return candidates[0] if len(candidates) == 1 else None


def _number(task: TaskManager, name: str, low: int, high: int) -> int | None:
    value = task.node.driver_info.get(name)
    if value in (None, ""):
        return None
    return fields.whole_number(f"driver_info/{name}", value, low, high)


def _check_neighbour(address: IPv4Interface) -> None:
    for endpoint in conf.wire_addresses():
        service = IPv4Address(endpoint.partition(":")[0])
        if service not in address.network:
            raise BadField(
                field="driver_info/lostwax_gateway",
                problem=f"must be set, because the image service at {service} is outside "
                f"{address.network}",
            )


def _address(text: str) -> IPv4Interface | None:
    if text.lower() == "dhcp":
        return None
    try:
        address = IPv4Interface(text)
    except ValueError:
        address = None
    if address is None or "/" not in text:
        raise BadField(
            field="driver_info/lostwax_address",
            problem=f"is {text!r}, but must be 'dhcp' or an IPv4 address with its prefix "
            "length, such as 192.0.2.11/24",
        )
    return address


def _gateway(text: str, address: IPv4Interface | None) -> IPv4Address:
    field = "driver_info/lostwax_gateway"
    if address is None:
        raise BadField(field=field, problem="needs a static lostwax_address: DHCP brings its own")
    try:
        gateway = IPv4Address(text)
    except ValueError:
        gateway = None
    if gateway is None or gateway not in address.network:
        raise BadField(
            field=field,
            problem=f"is {text!r}, but must be an IPv4 address in {address.network}",
        )
    return gateway
