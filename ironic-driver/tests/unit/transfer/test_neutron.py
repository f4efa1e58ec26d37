"""A migration on networks that Neutron manages."""

import runpy
from pathlib import Path
from unittest import mock

import pytest
from ironic.common import neutron as ironic_neutron

Neutron = runpy.run_path(str(Path(__file__).parents[1] / "network/conftest.py"))["Neutron"]


@pytest.fixture(params=["lostwax-flat", "lostwax-neutron"])
def cloud(request, rack, service, configure):
    """Neutron and the instance's VIF, in the middle of a migration."""
    configure("neutron", provisioning_network="provisioning", cleaning_network="provisioning")
    neutron = Neutron(service)
    with mock.patch.object(ironic_neutron, "get_client", side_effect=neutron.connect):
        for machine in rack.machines:
            machine.set(network_interface=request.param)
        vif = neutron.create_port("tenant").id
        rack.call("vif_attach", rack.a, {"id": vif})
        rack.deploy()
        before = dict(neutron.all[vif])
        rack.ask()
        assert neutron.all[vif] == before
        is_switched = request.param == "lostwax-neutron"
        assert neutron.networks_of(rack.b.own_mac) == ["tenant"] * is_switched
        yield neutron, before


def hosts(neutron):
    return {port["binding:host_id"] for port in neutron.all.values()}


def test_the_port_ends_on_the_destination_with_its_mac_and_its_address(rack, cloud):
    neutron, before = cloud
    rack.images.commit()
    rack.poll()
    rack.assert_moved()
    after = neutron.all[before["id"]]
    assert (after["mac_address"], after["fixed_ips"]) == (rack.a.own_mac, before["fixed_ips"])
    assert (hosts(neutron), len(neutron.all)) == ({rack.b.uuid}, 2)
    assert rack.b.port.internal_info == {"tenant_vif_port_id": before["id"]}
    assert rack.a.port.internal_info == {}


def test_a_cancellation_leaves_no_port_on_the_destination(rack, cloud):
    neutron, before = cloud
    rack.abort()
    rack.assert_stayed("cancelled")
    assert (neutron.all[before["id"]], hosts(neutron)) == (before, {rack.a.uuid})
