import pytest
from ironic.common import context, exception
from ironic.conductor import task_manager
from oslo_messaging.rpc import ExpectedException

from lostwax_ironic import network

ours = pytest.mark.parametrize("interface", ["lostwax-flat", "lostwax-neutron"])
stock = pytest.mark.parametrize("interface", ["flat", "neutron"])


def refusal(call, *args, **kwargs):
    """What the API's caller gets. Only Ironic's own exceptions cross its RPC."""
    with pytest.raises(ExpectedException) as caught:
        call(*args, **kwargs)
    error = caught.value.exc_info[1]
    assert type(error).__module__ == exception.__name__
    return str(error)


def vif_on(port):
    port.refresh()
    return port.internal_info.get("tenant_vif_port_id")


def obstacle(node):
    with task_manager.acquire(context.get_admin_context(), node.uuid, shared=True) as task:
        return network.obstacle(task)


@ours
def test_the_tenant_gets_the_bond_and_then_nothing(cabled, attach):
    assert attach() == vif_on(cabled.bond)
    assert "no free port reaches its network. 52:54:00:00:00:01 is the man" in refusal(attach)
    assert vif_on(cabled.management) is None


@ours
def test_naming_the_management_port_does_not_get_it(cabled, attach):
    assert "Name another port" in refusal(attach, port_uuid=cabled.management.uuid)


def test_a_group_that_holds_the_management_port_goes_with_it(cabled, attach):
    cabled.management.portgroup_id = cabled.bond.id
    cabled.management.save()
    assert "no free port" in refusal(attach)
    assert "Name another port" in refusal(attach, portgroup_uuid=cabled.bond.uuid)


def test_the_management_port_need_not_be_the_pxe_port(node, cabled, attach):
    node.driver_info = {**node.driver_info, "lostwax_management_mac": "52-54-00-00-00-03"}
    assert attach() == vif_on(cabled.management)


def test_a_mistyped_management_address_gives_no_port_away(node, attach):
    node.driver_info = {**node.driver_info, "lostwax_management_mac": "eth0"}
    assert "not a MAC address" in refusal(attach)


def test_neutron_still_skips_ports_that_are_on_no_switch(cabled, attach):
    for port in cabled.members:
        port.local_link_connection = {}
        port.save()
    assert "no free port" in refusal(attach)


def test_the_port_joins_no_group_under_a_hypervisor(streaming, cabled):
    streaming.node.maintenance = True
    streaming.node.save()
    cabled.management.portgroup_id = cabled.bond.id
    update = streaming.manager.update_port
    assert "cannot join" in refusal(update, context.get_admin_context(), cabled.management)


@stock
def test_a_stock_interface_that_gave_the_port_away_is_named(node, cabled, attach, interface):
    assert obstacle(node) is None
    vif = attach(port_uuid=cabled.management.uuid)
    assert vif in str(obstacle(node))
    assert f"node set {node.uuid} --network-interface lostwax-{interface}" in str(obstacle(node))


@stock
def test_a_stock_interface_cannot_give_it_away_later(streaming, cabled, attach):
    assert "not enough free" in refusal(attach)
    assert "not enough free" in refusal(attach, port_uuid=cabled.management.uuid)
    listed = streaming.manager.vif_list(context.get_admin_context(), streaming.node.uuid)
    assert listed == [{"id": vif_on(cabled.bond)}]

    streaming.undeploy()
    cabled.management.refresh()
    assert cabled.management.internal_info == {}


@stock
def test_a_resident_instance_needs_our_interface(node, cabled):
    node.instance_info = {**node.instance_info, "lostwax_policy": "resident"}
    node.save()
    assert "resident instances on the network interface" in str(obstacle(node))


def test_neutron_must_know_where_the_management_cable_ends(node, cabled):
    cabled.management.local_link_connection = {}
    cabled.management.save()
    assert "local_link_connection" in str(obstacle(node))
