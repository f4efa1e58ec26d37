from ipaddress import IPv4Address, IPv4Interface

import pytest
from ironic import objects

from lostwax_ironic import management_nic
from lostwax_ironic.errors import BadField


def test_the_default_is_the_pxe_port_with_dhcp(task):
    task.ports = [objects.Port(address="52:54:00:00:00:02", pxe_enabled=False), *task.ports]
    assert management_nic.of(task) == management_nic.ManagementNic("52:54:00:00:00:01")


@pytest.mark.parametrize("count", [0, 2])
def test_no_guessing_between_ports(task, count):
    task.ports = list(task.ports) * count
    with pytest.raises(BadField, match=f"lostwax_management_mac .* {count} of"):
        management_nic.of(task)


def test_explicit_settings(task):
    task.node.driver_info = {
        "lostwax_management_mac": "52-54-00-AB-CD-EF",
        "lostwax_address": "192.0.2.11/255.255.255.0\r\n",
        "lostwax_gateway": "192.0.2.1",
        "lostwax_vlan": "4094",
        "lostwax_mtu": 1280,
    }
    assert management_nic.of(task) == management_nic.ManagementNic(
        "52:54:00:ab:cd:ef", IPv4Interface("192.0.2.11/24"), IPv4Address("192.0.2.1"), 4094, 1280
    )


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"lostwax_management_mac": "52:54:00:00:00:01\nservice = x"}, "not a MAC address"),
        ({"lostwax_address": "192.0.2.11"}, "prefix length"),
        ({"lostwax_address": "2001:db8::1/64"}, "IPv4"),
        ({"lostwax_address": "DHCP", "lostwax_gateway": "192.0.2.1"}, "needs a static"),
        ({"lostwax_address": "192.0.2.11/24", "lostwax_gateway": "198.51.100.1"}, "192.0.2.0/24"),
        ({"lostwax_address": "192.0.2.11/24", "lostwax_gateway": "router"}, "'router'"),
        ({"lostwax_address": "198.51.100.11/24"}, "gateway must be set.* outside 198.51.100.0/24"),
        ({"lostwax_vlan": 0}, "1 to 4094"),
        ({"lostwax_vlan": "7\nmode = check"}, "1 to 4094"),
        ({"lostwax_mtu": "9001"}, "1280 to 9000"),
    ],
)
def test_bad_settings(task, fields, text):
    task.node.driver_info = fields
    with pytest.raises(BadField, match=text):
        management_nic.of(task)
