"""What the switch can do. Every port is an access port, and every VLAN a bridge of its own.

Separate bridges need no 802.1Q support in the host's kernel.
"""

import json
import re
from ipaddress import IPv4Interface

from lostwax_lab import host, network

SWITCH_ID = "52:54:00:00:00:01"

BOND_MODES = ("active-backup", "balance-tlb", "balance-alb", "1", "5", "6")
"""The modes that need no link aggregation in the switch, which has none."""

_NODE_PORT = re.compile(f"({'|'.join(switch.name for switch in network.SWITCHES)})[0-9]+b?")


def link_to(port: str) -> dict[str, str]:
    """The `local_link_connection` of the NIC that is cabled to a port."""
    return {"switch_id": SWITCH_ID, "switch_info": "rack", "port_id": port}


def port_of(link: dict[str, str]) -> str | None:
    """The port that a `local_link_connection` names, if it is one of ours."""
    port = link.get("port_id", "")
    found = _links().get(port)
    if not (found and _NODE_PORT.fullmatch(port)):
        return None
    if base := found.get("ifalias"):
        return port if link.get("switch_info") == base else None
    return port if link.get("switch_id") == SWITCH_ID else None


def give_to_base(port: str, base: str) -> None:
    """A base server is its slots' switch: their links name it, and not the rack."""
    host.run("ip", "link", "set", "dev", port, "alias", base)


def vlan(number: int) -> str:
    return f"vlan{number}"


def network_of(port: str) -> str | None:
    """The bridge that a port is on, by the kernel's word."""
    return _links().get(port, {}).get("master")


def plug(port: str, bridge: str, mtu: int) -> None:
    host.run("ip", "link", "set", "dev", port, "mtu", str(mtu), "master", bridge)


def unplug(port: str) -> None:
    """The node sees its link up, and reaches nothing."""
    host.run("ip", "link", "set", "dev", port, "nomaster")


def add_vlan(number: int) -> None:
    mac = f"52:54:00:ff:{number.to_bytes(2).hex(':')}"
    bridge = ("type", "bridge", "forward_delay", "0")
    host.run("ip", "link", "add", "name", vlan(number), "address", mac, "up", *bridge)


def remove_vlan(number: int) -> None:
    host.run("ip", "link", "delete", "dev", vlan(number))


def set_gateway(number: int, address: IPv4Interface, present: bool) -> None:
    """Give the rack an address in a VLAN, from which it reaches the instances there."""
    host.run("ip", "address", "add" if present else "del", str(address), "dev", vlan(number))


def _links() -> dict[str, dict[str, str]]:
    links = json.loads(host.run("ip", "-json", "link", "show"))
    return {link["ifname"]: link for link in links}
