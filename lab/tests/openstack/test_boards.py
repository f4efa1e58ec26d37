"""Boards as nodes of a cloud: through Nova, on Neutron's networks, and in Horizon."""

import pytest

from lostwax_lab.boards import enrolment
from lostwax_lab.boards.guest import SlotGuest
from lostwax_lab.network import TENANT
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import neutron
from lostwax_lab.switch import fabric

pytestmark = pytest.mark.full

SERVER = "on-a-board"
COPY = "driver_info/lostwax_background_copy"
OVERVIEW = ".lostwax-overview"


class TestBoard:
    project = "boards"
    subnet = "10.90.0.0/24"

    @pytest.fixture(scope="class")
    @classmethod
    def slot(cls, cloud, bases, user, vlan):
        base = bases("cloud")
        enrolment.enrol(base, "--board-class=cloud-board")
        enrolment.offer_to_nova(base)
        yield base.slots[0]
        compute.delete_servers(cloud, user)

    def test_nova_launches_on_it_in_a_projects_network(
        self, lab, cloud, openstack, slot, user, vlan, small_in_glance, dashboard, screenshots
    ):
        lab.ironic.set_field(slot.name, COPY, value=False)
        assert fabric.network_of(slot.spec.port) is None
        guest = SlotGuest(slot, slot.console.from_now())
        options = ("--flavor=cloud-board", "--key-name=mine", "--network=own", "--wait")
        openstack(user, "server", "create", "--image", small_in_glance(user), *options, SERVER)
        guest.wait_for_login()
        guest.wait_for_ssh()
        assert guest.run("hostname -s") == SERVER
        assert fabric.network_of(slot.spec.port) == vlan
        (port,) = cloud.client("network", user).get("/v2.0/ports")["ports"]
        assert (port["mac_address"], port["status"]) == (slot.spec.mac, "ACTIVE")

        dashboard.log_in(user, cloud.environment(user)["OS_PASSWORD"])
        dashboard.wait_for_text("#instances tbody tr", SERVER, "Active", "Copy paused", "%")
        dashboard.open_instance(SERVER)
        lab.ironic.set_field(slot.name, COPY, value=True)
        assert "Hypervisor" not in dashboard.wait_for_text(OVERVIEW, "Complete", "100%")
        dashboard.screenshot(screenshots / "horizon-board.png")
        assert dashboard.errors() == []

        openstack(user, "server", "delete", "--wait", SERVER)
        record = lab.ironic.wait_for_state(slot.name, "available")
        assert (slot.base.api.volumes(), fabric.network_of(slot.spec.port)) == ([], None)
        compute.wait_until_offered(cloud, record)


def test_on_a_flat_network_the_driver_describes_the_port(lab, bases, add_vif, small):
    base = bases("flat")
    (slot,) = base.slots
    enrolment.enrol(base, "--network-interface=flat")
    fabric.plug(slot.spec.port, TENANT.name, 1500)
    vif = add_vif(neutron.TENANT, fixed_ips=[{"ip_address": str(slot.tenant_address)}])
    lab.ironic.change("POST", slot.name, "/vifs", {"id": vif})

    guest = SlotGuest.deploy(slot, small, network_data={})
    guest.wait_for_login()
    guest.wait_for_ssh()
    assert f"inet {slot.tenant_address}/" in guest.run("ip address")
    slot.undeploy()
