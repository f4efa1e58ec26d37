from ipaddress import IPv4Address, IPv4Interface
from unittest import mock

import pytest
from ironic.common import context, neutron as ironic_neutron, states
from ironic.conductor import task_manager

from lostwax_ironic import departure, finishing, management_nic, network, record
from lostwax_ironic.errors import ServiceUnreachable
from lostwax_ironic.record_types import Phase

DOWN = ServiceUnreachable(url="http://service.test", reason="Connection refused")
ours = pytest.mark.parametrize("interface", ["lostwax-flat", "lostwax-neutron"])


def locked(node):
    return task_manager.acquire(context.get_admin_context(), node.uuid)


def nic(node):
    with locked(node) as task:
        return management_nic.of(task)


@pytest.fixture
def released(streaming, service):
    service.complete()
    streaming.poll()
    return streaming


@pytest.mark.parametrize("interface", ["lostwax-flat", "lostwax-neutron", "flat", "neutron"])
def test_the_port_stays_until_the_key_is_dead(streaming, cabled, service, neutron):
    found = nic(streaming.node)
    assert found.address.network == IPv4Interface("198.51.100.0/24").network
    assert (found.gateway, found.mtu) == (IPv4Address("198.51.100.1"), 1450)
    service.complete()
    for _ in range(2):
        streaming.poll()
        assert neutron.networks_of() == ["provisioning"]

    service.change(state="revoked")
    streaming.poll()
    assert neutron.networks_of() == []
    assert neutron.networks_of(cabled.bond.address) == ["tenant"]
    cabled.management.refresh()
    assert "provisioning_vif_port_id" not in cabled.management.internal_info


def test_it_goes_after_a_neutron_outage(released, service, neutron, later):
    service.change(state="revoked")
    neutron.is_down = True
    released.poll()
    neutron.is_down = False
    released.poll()
    assert neutron.networks_of() == ["provisioning"]
    later(network.RETRY_SECONDS)
    released.poll()
    assert neutron.networks_of() == []


def test_it_goes_when_the_node_is_switched_off(released, neutron):
    released.node.power_state = states.POWER_OFF
    released.poll()
    assert neutron.keys_at_deletion == [["revoked"]]


def test_a_hypervisor_can_still_hear_that_it_was_revoked(released, service, neutron, later):
    later(finishing.LEAVING_SECONDS)
    released.poll()
    assert (service.states, neutron.networks_of()) == (["revoked"], ["provisioning"])
    later(departure.GRACE_SECONDS)
    released.poll()
    assert neutron.networks_of() == []


def test_it_goes_after_a_failed_deployment(conductor, attach, service, neutron):
    attach()
    conductor.deploy()
    service.change(error="no AMD-V")
    conductor.poll()
    assert conductor.node.provision_state == states.DEPLOYFAIL
    assert neutron.keys_at_deletion == [["revoked"]]


def test_it_goes_after_a_conductor_died_while_making_it(conductor, attach, neutron):
    class Killed(BaseException):
        pass

    def die(_):
        raise Killed

    with locked(conductor.node) as task:
        neutron.get_network, works = die, neutron.get_network
        with pytest.raises(Killed):
            network.connect(task)
        neutron.get_network = works
    assert neutron.networks_of() == ["provisioning"]
    conductor.poll()
    assert neutron.all == {}
    assert record.link(conductor.node) is None


@ours
def test_an_undeploy_during_an_outage_leaves_it_for_later(streaming, service, neutron, later):
    service.fail(DOWN)
    streaming.undeploy()
    assert streaming.node.provision_state == states.AVAILABLE
    assert neutron.networks_of() == ["provisioning"]

    service.recover()
    later(network.RETRY_SECONDS)
    streaming.poll()
    streaming.poll()
    assert neutron.keys_at_deletion == [["revoked"]]
    assert record.link(streaming.node) is None


def test_a_rebuild_gets_a_new_one(streaming, neutron):
    streaming.deploy(rebuild=True)
    assert streaming.node.provision_state == states.DEPLOYWAIT
    assert neutron.keys_at_deletion == [["revoked"]]
    assert neutron.networks_of() == ["provisioning"]


@ours
@pytest.mark.parametrize("purpose", ["cleaning", "provisioning", "rescuing", "servicing"])
def test_the_agent_has_the_port_to_itself(released, cabled, service, neutron, purpose):
    with locked(released.node) as task:
        getattr(task.driver.network, f"add_{purpose}_network")(task)
    service.change(state="revoked")
    released.poll()
    with locked(released.node) as task:
        (port,) = neutron.ports(mac_address=cabled.management.address)
        assert task.driver.network.get_current_vif(task, task.ports[0]) == port.id
        getattr(task.driver.network, f"remove_{purpose}_network")(task)
    assert neutron.networks_of() == []


@ours
def test_a_resident_hypervisor_keeps_it_and_gets_it_back(streaming, neutron):
    record.set_phase(streaming.node, Phase.RESIDENT)
    with locked(streaming.node) as task:
        interface = task.driver.network
        network.after_hypervisor(task)
        interface.remove_servicing_network(task)
        assert neutron.keys_at_deletion == []

        interface.add_rescuing_network(task)
        interface.remove_rescuing_network(task)
        interface.configure_tenant_networks(task)
    assert [port.name for port in neutron.ports(network_id="provisioning")] == [
        "lostwax-hypervisor"
    ]


def test_the_most_specific_route_leads_to_the_service(conductor, attach, neutron):
    neutron.mtu = 9216
    neutron.subnet["provisioning"]["host_routes"] = [
        {"destination": "192.0.0.0/16", "nexthop": "198.51.100.2"},
        {"destination": "192.0.2.0/28", "nexthop": "198.51.100.3"},
        {"destination": "192.0.2.128/30", "nexthop": "198.51.100.4"},
    ]
    attach()
    conductor.deploy()
    assert (str(nic(conductor.node).gateway), nic(conductor.node).mtu) == ("198.51.100.3", 9000)


@pytest.mark.parametrize(
    ("interface", "address", "reserved"),
    [
        ("lostwax-neutron", "198.51.100.7/24", ["198.51.100.7"]),
        ("lostwax-flat", "192.0.2.7/24", []),
    ],
)
def test_the_operators_address_wins(conductor, attach, neutron, address, reserved):
    fields = {"lostwax_address": address, "lostwax_gateway": address.replace("7/24", "1")}
    conductor.node.driver_info = {**conductor.node.driver_info, **fields}
    attach()
    conductor.deploy()
    assert nic(conductor.node).address == IPv4Interface(address)
    ports = neutron.ports(network_id="provisioning")
    assert [port.fixed_ips[0]["ip_address"] for port in ports] == reserved


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda it: it.subnet["provisioning"].pop("gateway_ip"), "no route from 198.51.100.0/24"),
        (lambda it: it.subnet["provisioning"].update(ip_version=6), "add an IPv4 subnet"),
        (lambda it: setattr(it, "mtu", 576), "raise it to 1280"),
        (lambda it: setattr(it, "fails_to_bind", True), "cannot be bound to port"),
    ],
)
def test_a_useless_network_fails_before_power_on(conductor, attach, neutron, bmc, spoil, text):
    attach()
    spoil(neutron)
    conductor.deploy()
    assert text in conductor.node.last_error
    assert not bmc.is_on
    assert neutron.networks_of() == []


def test_neutron_still_waits_for_the_tenants_ports(streaming):
    waits = mock.patch.object(ironic_neutron, "wait_for_port_status", autospec=True)
    with locked(streaming.node) as task, waits as wait:
        task.driver.network.configure_tenant_networks(task)
    wait.assert_called_once()
