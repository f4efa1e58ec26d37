"""What the switch, Neutron and the guest each see of a node's NICs."""

from lostwax_lab import host, wait
from lostwax_lab.network import MANAGEMENT
from lostwax_lab.switch import fabric

TIMEOUT = 300


def at_the_switch(node):
    """The network of each cable, the management NIC's first."""
    return [fabric.network_of(nic.port) for nic in node.spec.nics]


def management_ports(node):
    neutron = node.lab.cloud.client("network")
    return neutron.get(f"/v2.0/ports?mac_address={MANAGEMENT.mac(node.spec.slot)}")["ports"]


def assert_it_streams_from_neutrons_address(node):
    (port,) = management_ports(node)
    assert port["device_id"] == node.spec.uuid
    neighbour = host.run("ip", "neighbour", "show", port["fixed_ips"][0]["ip_address"])
    assert port["mac_address"] in neighbour


def assert_the_guest_has_the_bond_alone(instance):
    """It has both tenant NICs in a bond that outlasts either cable, and no other NIC."""
    node = instance.node
    bond, nics = instance.run(
        "cat /proc/net/bonding/*; echo ==; ls -d /sys/class/net/*/device"
    ).split("==")
    assert "active-backup" in bond
    assert [nic.mac in bond for nic in node.spec.nics] == [False, True, True]
    assert len(nics.split()) == 2

    for cable in ("tenant", "tenant-b"):
        node.ask_emulator("set_link", {"name": cable, "up": False})
        instance.wait_for_ssh()
        node.ask_emulator("set_link", {"name": cable, "up": True})


def wait_until_unplugged(instance, is_unplugged):
    """Wait for the management port to leave, which it may not do while its key lives."""

    def has_left():
        if not is_unplugged():
            return False
        assert instance.status()["state"] == "revoked"
        return True

    wait.until(has_left, "the management port to leave", TIMEOUT, interval=0.5)
