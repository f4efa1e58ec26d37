"""What a new member is deployed with."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any, Self

from osc_lib.exceptions import CommandError

from lostwax_client import cluster_records
from lostwax_client.cluster_records import Blueprint, Member
from lostwax_client.operations import Node

COPY = "lostwax_background_copy"
_PORT_ADDRESSES = "lostwax_addresses"


@dataclass(frozen=True)
class Recruit:
    """A member that has its node, and a port on the cluster's subnet."""

    blueprint: Blueprint
    member: Member
    node: Node
    mac: str
    address: IPv4Address | IPv6Address

    @classmethod
    def of(cls, blueprint: Blueprint, member: Member, node: Node, ports: list[Any]) -> Self:
        """Find the address that the operator has given the node, which alone a fence passes."""
        if blueprint.fence and node.driver != "lostwax":
            raise CommandError(
                f"{node.name} has the driver {node.driver}, which cannot fence: "
                "choose other nodes by --resource-class or --trait."
            )
        subnet = ip_network(blueprint.subnet)
        for port in ports:
            # It is a list, or text with commas.
            for word in re.findall(r"[\w:./]+", str(port["extra"].get(_PORT_ADDRESSES))):
                with suppress(ValueError):
                    if (address := ip_address(word)) in subnet:
                        return cls(blueprint, member, node, port["address"], address)
        raise CommandError(
            f"No port of {node.name} has an address in {subnet}. An operator gives it one: "
            f"baremetal port set --extra {_PORT_ADDRESSES}=ADDRESS PORT"
        )

    def _place(self, size: int) -> dict[str, Any]:
        return {"name": self.blueprint.name, "rank": self.member.rank, "size": size}

    def instance_info(self, size: int) -> dict[str, Any]:
        """Return the node's, as a member of that many."""
        blueprint = self.blueprint
        given = {
            "display_name": blueprint.host_name(self.member.rank),
            "image_source": blueprint.image,
            "image_checksum": blueprint.image_checksum,
            "traits": blueprint.traits,
            "lostwax_policy": blueprint.policy,
        }
        own = {"address": str(self.address), "fence": blueprint.fence}
        return {
            **{name: value for name, value in given.items() if value},
            cluster_records.KEY: self._place(size) | own,
            # A member that began its copy alone would not share it with those slower to boot.
            COPY: False,
        }

    def config_drive(self, addresses: list[str | None], user_data: str | None) -> dict[str, Any]:
        """Return the drive. ``addresses`` are those of all members, by rank."""
        blueprint = self.blueprint
        name = blueprint.host_name(self.member.rank)
        hosts = [
            {"rank": rank, "name": blueprint.host_name(rank), "address": address}
            for rank, address in enumerate(addresses)
        ]
        meta_data = {
            "uuid": self.member.uuid,
            "name": name,
            "hostname": name,
            "public_keys": {f"key-{at}": key for at, key in enumerate(blueprint.ssh_keys)},
            cluster_records.KEY: {**self._place(len(hosts)), "hosts": hosts},
        }
        drive = {"meta_data": meta_data, "network_data": self._network_data()}
        return {**drive, "user_data": user_data} if user_data else drive

    def _network_data(self) -> dict[str, Any]:
        anywhere, gateway = str(type(self.address)(0)), self.blueprint.gateway
        route = {"network": anywhere, "netmask": anywhere, "gateway": gateway}
        network = {
            "id": "cluster",
            "link": "cluster",
            "type": f"ipv{self.address.version}",
            "ip_address": str(self.address),
            "netmask": str(ip_network(self.blueprint.subnet).netmask),
            "routes": [route] if gateway else [],
        }
        link = {"id": "cluster", "type": "phy", "ethernet_mac_address": self.mac}
        return {"links": [link], "networks": [network], "services": []}
