"""The rack's two switches, and every address on them."""

import json
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from lostwax_lab import host

LOOPBACK = "127.0.0.1"
EVERY_ADDRESS = "0.0.0.0"
"""Of the lab's own network namespace: loopback and the switches."""
IRONIC_PORT = 6385
SUPERVISOR_PORT = 7400
WIRE_PORT = 7470
IMAGES_PORT = 7471
SECOND_IMAGES_PORT = 7481
MULTICAST_PORT = 7480
BMC_PORT = 8000
FILES_PORT = 8080
FIRST_BASE_PORT = 8443

MAX_NODES = 100
JUMBO_MTU = 9000
LINK_RATE = "1gbit"
_FIRST_NODE_HOST = 10
_FIRST_LEASED_HOST = 150


def url(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"


def shape(interface: str, rate: str = LINK_RATE) -> None:
    """Limit what leaves by an interface. At a switch's port, that is what reaches the node."""
    bucket = ("tbf", "rate", rate, "burst", "128kb", "latency", "20ms")
    host.run("tc", "qdisc", "replace", "dev", interface, "root", *bucket)


def sent_bytes(interface: str) -> int:
    """All that has left by an interface, with its Ethernet headers."""
    (link,) = json.loads(host.run("ip", "-json", "-statistics", "link", "show", interface))
    return int(link["stats64"]["tx"]["bytes"])


@dataclass(frozen=True)
class Switch:
    """A bridge with one port for each node, which is known by its slot in the rack."""

    name: str
    subnet: IPv4Network
    mtu: int = 1500

    @property
    def rack_address(self) -> IPv4Address:
        return self.subnet[1]

    @property
    def rack_mac(self) -> str:
        return self.mac(1 - _FIRST_NODE_HOST)

    @property
    def leased_range(self) -> tuple[IPv4Address, IPv4Address]:
        return self.subnet[_FIRST_LEASED_HOST], self.subnet[_FIRST_LEASED_HOST + MAX_NODES - 1]

    def address(self, slot: int) -> IPv4Address:
        return self.subnet[_FIRST_NODE_HOST + slot]

    def mac(self, slot: int) -> str:
        return "52:54:00:" + self.address(slot).packed[1:].hex(":")

    def slot_of(self, mac: str) -> int | None:
        """The slot whose NIC came with this address."""
        return next((slot for slot in range(MAX_NODES) if self.mac(slot) == mac), None)

    def address_of(self, mac: str, slot: int) -> IPv4Address:
        """It goes with the MAC address: an instance takes both along, and none clashes with it."""
        home = self.slot_of(mac)
        return self.address(slot if home is None else home)

    def port(self, slot: int, second: bool = False) -> str:
        return f"{self.name}{slot}{'b' if second else ''}"

    def create(self) -> None:
        address = f"{self.rack_address}/{self.subnet.prefixlen}"
        host.run("ip", "link", "add", self.name, "type", "bridge", "forward_delay", "0")
        # A bridge otherwise takes its lowest port's MAC, and changes it as nodes come and go.
        host.run("ip", "link", "set", self.name, "address", self.rack_mac, "up")
        # Each port has its own limit. One that is set here no longer follows the lowest of them.
        host.run("ip", "link", "set", self.name, "mtu", str(self.mtu))
        host.run("ip", "address", "add", address, "dev", self.name)

    def set_host(self, address: IPv4Address, present: bool) -> None:
        """Give the rack one more address, or take it away so that it answers no ARP."""
        host.run("ip", "address", "add" if present else "del", f"{address}/32", "dev", self.name)

    def add_port(self, slot: int, second: bool = False) -> None:
        port = self.port(slot, second)
        host.run("ip", "tuntap", "add", port, "mode", "tap")
        # Without ARP, the rack cannot be reached through a port that is off the bridge.
        host.run("ip", "link", "set", port, "arp", "off", "master", self.name, "up")
        shape(port)

    def remove_port(self, slot: int, second: bool = False) -> None:
        host.run("ip", "link", "delete", self.port(slot, second))

    def set_mtu(self, slot: int, mtu: int) -> None:
        """A port starts with 1500, and drops longer frames that are bound for the node."""
        host.run("ip", "link", "set", self.port(slot), "mtu", str(mtu))

    def set_forwarding(self, slot: int, forwarding: bool) -> None:
        """Pass or drop a port's traffic. The node sees its link up either way."""
        master = ("master", self.name) if forwarding else ("nomaster",)
        host.run("ip", "link", "set", self.port(slot), *master)


@dataclass(frozen=True)
class Nic:
    """A NIC of the node in a slot, which may be its second on that switch."""

    switch: Switch
    slot: int
    second: bool = False

    @property
    def port(self) -> str:
        return self.switch.port(self.slot, self.second)

    @property
    def mac(self) -> str:
        first = self.switch.mac(self.slot)
        return first.replace(":00:", ":01:", 1) if self.second else first


MANAGEMENT = Switch("management", IPv4Network("10.77.0.0/24"), JUMBO_MTU)
TENANT = Switch("tenant", IPv4Network("10.78.0.0/24"))
SWITCHES = (MANAGEMENT, TENANT)
WIRE_ADDRESS = f"{MANAGEMENT.rack_address}:{WIRE_PORT}"
SECOND_HOST = MANAGEMENT.subnet[2]
SECOND_WIRE_ADDRESS = f"{SECOND_HOST}:{WIRE_PORT}"


def rack_url(port: int) -> str:
    """As nodes reach it."""
    return f"http://{MANAGEMENT.rack_address}:{port}"


def multicast_groups(wire_address: str) -> str:
    """Each replica of the image service has a range of its own."""
    host_number = IPv4Address(wire_address.partition(":")[0]).packed[-1]
    return f"239.76.{host_number}.0/28:{MULTICAST_PORT}"


def create() -> None:
    """Wire up an empty network namespace. It gets no default route."""
    ipv6_off = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
    if ipv6_off.exists():
        ipv6_off.write_text("1")
    host.run("ip", "link", "set", "lo", "up")
    for switch in SWITCHES:
        switch.create()
