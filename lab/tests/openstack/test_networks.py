"""Nodes with a bond, deployed through Ironic's own API. test_nova.py has `lostwax-neutron`."""

import pytest

from lostwax_lab import wait
from lostwax_lab.errors import ApiError
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import GIB, Hardware
from lostwax_lab.network import MANAGEMENT, TENANT
from lostwax_lab.openstack.projects import glance, neutron

from . import cables

pytestmark = pytest.mark.full

BONDED = Hardware(cpus=1, bonded=True, disk_bytes=3 * GIB)
AS_CABLED = [MANAGEMENT.name, TENANT.name, TENANT.name]


def attach(node, vif, **where):
    node.lab.ironic.change("POST", node.spec.uuid, "/vifs", {"id": vif, **where})


def boot(node, image, **options):
    instance = Instance.deploy(node, image, background_copy=False, **options)
    instance.wait_for_login()
    instance.wait_for_ssh()
    assert instance.status()["state"] == "streaming"
    return instance


def assert_the_guest_has_the_tenant_nics_alone(instance):
    addresses = instance.run("cat /sys/class/net/*/address")
    assert [nic.mac in addresses for nic in instance.node.spec.nics] == [False, True, True]


@pytest.fixture
def bonded_node(rack, add_vif):
    """Racks a node, with a VIF on its bond if its network interface takes any."""

    def add(interface):
        node = rack(interface, BONDED, network_interface=interface)
        if interface != "noop":
            address = {"ip_address": str(node.tenant_address)}
            attach(node, add_vif(neutron.TENANT, fixed_ips=[address]))
        return node

    return add


@pytest.mark.parametrize("interface", ["lostwax-flat", "lostwax-neutron"])
def test_no_vif_gets_onto_the_management_port(lab, rack, add_vif, interface):
    node = rack(interface, BONDED, network_interface=interface)
    (management,) = lab.ironic.get(f"/v1/ports?address={MANAGEMENT.mac(node.spec.slot)}")["ports"]
    (bond,) = lab.ironic.get(f"/v1/portgroups?node={node.spec.uuid}")["portgroups"]
    first, second = add_vif(neutron.TENANT), add_vif(neutron.PROVISIONING)

    with pytest.raises(ApiError, match="is the management port"):
        attach(node, first, port_uuid=management["uuid"])
    attach(node, first)
    held = lab.ironic.get(f"/v1/portgroups/{bond['uuid']}")["internal_info"]
    assert held["tenant_vif_port_id"] == first
    # Ironic's own interfaces would take the management port now: it is free, and on that network.
    with pytest.raises(ApiError, match="is the management port"):
        attach(node, second)


def test_cloud_init_makes_the_bond_that_the_driver_describes(cloud, bonded_node, debian):
    in_glance = glance.find(cloud, glance.IMAGE)
    instance = boot(bonded_node("lostwax-flat"), debian, network_data={}, image_source=in_glance)
    cables.assert_the_guest_has_the_bond_alone(instance)


def test_lostwax_flat_through_an_outage_of_neutron(lab, bonded_node, small):
    node = bonded_node("lostwax-flat")
    instance = boot(node, small, network_data={})
    assert_the_guest_has_the_tenant_nics_alone(instance)
    cables.assert_it_streams_from_neutrons_address(node)

    def link():
        return node.record()["driver_internal_info"]["lostwax_link"]

    with lab.service_stopped("neutron"):
        instance.set_background_copy(True)
        instance.wait_until_left()
        wait.until(lambda: link()["kept_until"], "the driver to miss Neutron", cables.TIMEOUT, 1)
        assert link()["plugged"]
    cables.wait_until_unplugged(instance, lambda: not link()["plugged"])
    assert cables.management_ports(node) == []
    assert cables.at_the_switch(node) == AS_CABLED
    instance.run("true")


@pytest.mark.parametrize("interface", ["noop", "flat", "neutron"])
def test_ironics_own_interfaces(bonded_node, small, interface):
    """The ports' physical networks keep the VIF off the management port."""
    node = bonded_node(interface)
    instance = boot(node, small, network_data=None if interface == "noop" else {})
    assert_the_guest_has_the_tenant_nics_alone(instance)
    assert cables.at_the_switch(node) == AS_CABLED
    assert len(cables.management_ports(node)) == (interface != "noop")

    instance.set_background_copy(True)
    if interface != "noop":
        cables.wait_until_unplugged(instance, lambda: not cables.management_ports(node))
    instance.wait_until_left()
    management = None if interface == "neutron" else MANAGEMENT.name
    assert cables.at_the_switch(node) == [management, *AS_CABLED[1:]]
    assert_the_guest_has_the_tenant_nics_alone(instance)
