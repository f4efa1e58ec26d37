"""A Neutron in memory, and a node with a management port and a bond."""

import itertools
import uuid
from contextlib import AbstractContextManager
from types import SimpleNamespace
from unittest import mock

import pytest
from ironic import objects
from ironic.common import context, neutron as ironic_neutron, states
from keystoneauth1.exceptions import ConnectFailure
from openstack import exceptions
from openstack.network.v2.network import Network
from openstack.network.v2.port import Port
from openstack.network.v2.subnet import Subnet

MANAGEMENT = "52:54:00:00:00:01"


class Neutron(AbstractContextManager):
    """Each network has one subnet, and both have their name as their id."""

    def __init__(self, service):
        self.is_down = self.fails_to_bind = False
        self.mtu = 1450
        self.subnet = {
            "provisioning": {"cidr": "198.51.100.0/24", "gateway_ip": "198.51.100.1"},
            "rescue": {"cidr": "10.1.0.0/24"},
            "tenant": {"cidr": "203.0.113.0/24", "gateway_ip": "203.0.113.1"},
        }
        self.all = {}
        self.keys_at_deletion = []
        self._service = service
        self._hosts = itertools.count(10)

    def __exit__(self, *_):
        pass

    def close(self):
        pass

    def networks_of(self, mac=MANAGEMENT):
        """The networks on which a port with this address is bound."""
        bound = [port for port in self.all.values() if port.get("binding:host_id")]
        return [port["network_id"] for port in bound if port["mac_address"] == mac]

    def find_network(self, name, ignore_missing=False):
        if name not in self.subnet:
            raise exceptions.NotFoundException(f"No Network found for {name}")
        return Network(id=name, mtu=self.mtu)

    get_network = find_network

    def get_subnet(self, name):
        usual = {"ip_version": 4, "host_routes": [], "dns_nameservers": []}
        return Subnet(id=name, **usual | self.subnet[name])

    def subnets(self, network_id, ip_version):
        return [each for each in [self.get_subnet(network_id)] if each.ip_version == ip_version]

    def create_port(self, network_id, **fields):
        host = next(self._hosts)
        address = self.subnet[network_id]["cidr"].replace(".0/24", f".{host}")
        id_ = str(uuid.uuid4())
        self.all[id_] = {"id": id_, "network_id": network_id}
        usual = {
            "mac_address": f"fa:16:3e:00:00:{host}",
            "fixed_ips": [{"subnet_id": network_id, "ip_address": address}],
        }
        return self.update_port(id_, **usual | fields)

    def update_port(self, id_, **fields):
        port = self.all[id_]
        others = [each for each in self.all.values() if each is not port]
        place = port["network_id"], fields.get("mac_address")
        if place[1] and any((it["network_id"], it["mac_address"]) == place for it in others):
            raise exceptions.ConflictException("The MAC address is in use")
        port.update(fields, status="DOWN" if self.fails_to_bind else "ACTIVE")
        port["binding:vif_type"] = "binding_failed" if self.fails_to_bind else "other"
        return self.get_port(id_)

    def get_port(self, id_):
        return Port(**self.all[id_])

    def ports(self, **filters):
        def fits(port, name, wanted):
            return port.get(name) in (wanted if isinstance(wanted, list) else [wanted])

        return [
            Port(**port)
            for port in self.all.values()
            if all(fits(port, *each) for each in filters.items())
        ]

    def delete_port(self, port, ignore_missing=True):
        if self.all.pop(getattr(port, "id", port)).get("name") == "lostwax-hypervisor":
            self.keys_at_deletion.append(self._service.states)

    def connect(self, **_):
        if self.is_down:
            raise ConnectFailure("Connection refused")
        return self


@pytest.fixture(autouse=True)
def neutron(service, configure):
    """The image service is at 192.0.2.1, behind the provisioning network's router."""
    configure(
        "neutron",
        provisioning_network="provisioning",
        cleaning_network="provisioning",
        servicing_network="provisioning",
        rescuing_network="rescue",
    )
    neutron = Neutron(service)
    with mock.patch.object(
        ironic_neutron, "get_client", autospec=True, side_effect=neutron.connect
    ):
        yield neutron


@pytest.fixture
def interface():
    return "lostwax-neutron"


@pytest.fixture
def cabled(node, interface):
    """The node's ports: ``management``, and ``bond`` with its two ``members``."""
    admin = context.get_admin_context()
    node.network_interface = interface
    node.save()
    bond = objects.Portgroup(
        admin,
        node_id=node.id,
        address="52:54:00:00:00:02",
        mode="active-backup",
        properties={"miimon": 100},
    )
    bond.create()
    for last in (2, 3):
        fields = {"portgroup_id": bond.id, "pxe_enabled": False}
        objects.Port(admin, node_id=node.id, address=f"52:54:00:00:00:0{last}", **fields).create()
    management, *members = ports = objects.Port.list_by_node_id(admin, node.id)
    for port in ports:
        port.local_link_connection = {"switch_id": "00:00:5e:00:53:01", "port_id": port.address}
        port.save()
    return SimpleNamespace(management=management, bond=bond, members=members)


@pytest.fixture
def attach(conductor, cabled, neutron):
    """Return a function that attaches a new VIF, and returns its id."""

    def attach(**where):
        vif = neutron.create_port("tenant").id
        conductor.call("vif_attach", {"id": vif, **where})
        return vif

    return attach


@pytest.fixture
def streaming(conductor, cabled, attach, service):
    """A conductor whose node is active mid-copy, with a VIF on its bond."""
    attach(portgroup_uuid=cabled.bond.uuid)
    conductor.deploy()
    service.boot_os()
    conductor.poll()
    assert conductor.node.provision_state == states.ACTIVE, conductor.node.last_error
    return conductor
