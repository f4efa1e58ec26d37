"""Each management NIC, on networks with DHCP, a VLAN, a router and jumbo frames."""

import pytest

from lostwax_lab.errors import HostError
from lostwax_lab.faults.relay import Relay
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine import qemu
from lostwax_lab.machine.hardware import MIB, NICS, Hardware
from lostwax_lab.network import JUMBO_MTU, MANAGEMENT
from lostwax_lab.rack.router import REMOTE, routed

pytestmark = pytest.mark.full

VLAN = 77
STANDARD_FRAME = 1514
LOWER_MTUS = {"rtl8139": 4000}


def add_node(rack, name, nic, **driver_info):
    hardware = Hardware(cpus=1, nic=nic, disk_bytes=320 * MIB)
    try:
        qemu.check(hardware)
    except HostError as error:
        pytest.skip(str(error))
    node = rack(f"{name}-{nic}", hardware)
    for field, value in driver_info.items():
        node.lab.ironic.set_field(node.name, f"driver_info/lostwax_{field}", value)
    return node


def deploy_to_the_end(node, image):
    instance = Instance.deploy(node, image)
    instance.wait_for_login()
    instance.wait_until_left(BOOT_TIMEOUT)
    instance.run(f"sha256sum -c {PAYLOAD}.sha256")


@pytest.mark.parametrize("nic", NICS)
def test_jumbo_frames_on_a_vlan_with_dhcp_behind_a_router(rack, small, tmp_path, nic):
    mtu = LOWER_MTUS.get(nic, JUMBO_MTU)
    node = add_node(rack, "vlan", nic, address="dhcp", vlan=VLAN, mtu=mtu)
    MANAGEMENT.set_mtu(node.spec.slot, mtu + 4)  # The relay's tag counts against the port's limit.
    with Relay(node.spec.slot, VLAN) as link, routed(link.port, tmp_path / "leases"):
        deploy_to_the_end(node, small)
    assert MANAGEMENT.mac(node.spec.slot) in (tmp_path / "leases").read_text()
    assert link.to_node.longest > STANDARD_FRAME


def test_a_static_address_with_a_gateway(rack, small, tmp_path):
    address = f"{REMOTE.address(0)}/{REMOTE.subnet.prefixlen}"
    node = add_node(rack, "gateway", "e1000e", address=address, gateway=str(REMOTE.rack_address))
    with routed(MANAGEMENT.port(node.spec.slot), tmp_path / "leases"):
        deploy_to_the_end(node, small)


def test_jumbo_frames_on_a_path_that_drops_them(rack, small):
    node = add_node(rack, "narrow", "e1000e", mtu=JUMBO_MTU)
    deploy_to_the_end(node, small)
    assert node.console.lines_with("the MTU is too small"), node.console.ending()
