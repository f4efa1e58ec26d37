"""Servers as a member of a project runs them with the `openstack` command.

Each is on a VLAN of its project's own, and on a node with a bond and `lostwax-neutron`.
"""

import pytest

from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import GIB, Hardware
from lostwax_lab.network import MANAGEMENT
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import glance, nova

from . import cables

pytestmark = pytest.mark.full

SERVER = "web"
TRAITS = ("CUSTOM_LOSTWAX_BACKGROUND_COPY_FALSE", "CUSTOM_LOSTWAX_BUSY_SHARE_PERCENT_25")
USER_DATA = """\
#cloud-config
write_files:
- {path: /etc/greeting, content: from the command line}
"""


@pytest.fixture(scope="class")
def node(request, lab, cloud, rack, user, vlan):
    """A flavor has its name, and asks for its traits."""
    hardware = Hardware(cpus=1, bonded=True, disk_bytes=3 * GIB)
    node = rack(request.cls.project, hardware, network_interface="lostwax-neutron")
    lab.ironic.change("PUT", node.spec.uuid, "/traits", {"traits": TRAITS})
    flavor = nova.add_flavor(cloud, node.name, node.name, *TRAITS)
    compute.wait_until_offered(cloud, node.record())
    yield node
    compute.delete_servers(cloud, user)
    cloud.client("compute").request("DELETE", f"/flavors/{flavor}")


@pytest.fixture(scope="class")
def server(openstack, user, node):
    """Runs `openstack server VERB`, and logs in after the boot that it brings."""

    def run(verb, *options):
        instance = Instance(node, node.console.from_now())
        if verb == "create":
            options += ("--flavor", node.name, "--key-name", "mine", "--network", "own")
        openstack(user, "server", verb, *options, "--wait", SERVER)
        instance.wait_for_login()
        instance.wait_for_ssh()
        return instance

    return run


class TestDebian:
    project = "web"
    subnet = "10.80.0.0/24"

    def test_create_ends_in_a_login(self, server, node, tmp_path):
        (tmp_path / "user-data").write_text(USER_DATA)
        instance = server("create", "--image", glance.IMAGE, "--user-data", tmp_path / "user-data")
        assert instance.run("hostname -s; cat /etc/greeting") == f"{SERVER}\nfrom the command line"
        assert node.virtualized() == [True]

    def test_the_tenant_has_the_bond_and_not_the_management_port(self, cloud, user, node, vlan):
        assert cables.at_the_switch(node) == [MANAGEMENT.name, vlan, vlan]
        cables.assert_it_streams_from_neutrons_address(node)
        cables.assert_the_guest_has_the_bond_alone(Instance(node))
        ports = cloud.client("network", user).get("/v2.0/ports")["ports"]
        assert [port["mac_address"] for port in ports] == [node.spec.nics[1].mac]

    def test_delete_mid_copy_frees_the_node(self, cloud, openstack, user, node):
        deployment = Instance(node).id
        openstack(user, "server", "delete", "--wait", SERVER)
        record = node.lab.ironic.wait_for_state(node.spec.uuid, "available", BOOT_TIMEOUT)
        assert (record["instance_uuid"], record["lessee"]) == (None, None)
        assert "lostwax_status" not in record["properties"]
        assert not node.bmc.powered()
        assert node.lab.images.deployment(deployment)["state"] == "revoked"
        assert cables.at_the_switch(node) == [None, None, None]
        compute.wait_until_offered(cloud, record)


class TestLifeCycle:
    project = "small"
    subnet = "10.81.0.0/24"

    def test_create_from_a_private_image(self, cloud, server, user, node, small_in_glance):
        assert cables.at_the_switch(node) == [None, None, None]
        instance = server("create", "--image", small_in_glance(user))
        instance.run("echo first > /note; sync")

    def test_the_flavors_settings_reach_the_copy(self, openstack, user, node):
        deployment = Instance(node).status()
        assert deployment["background_copy"] is False
        assert deployment["moderation"]["busy_share_percent"] == 25

        (row,) = openstack(user, "lostwax", "status", "-fjson", node.record()["instance_uuid"])
        assert row["State"] == "paused"
        assert 0 < row["Percent"] < 100
        assert row["Settings"]["busy_share_percent"]["source"] == "flavor"

    def test_reboot_mid_copy_keeps_what_was_written(self, server):
        instance = server("reboot", "--hard")
        assert instance.run("cat /note") == "first"
        assert instance.status()["state"] == "streaming"

    def test_rebuild_mid_copy_starts_afresh(self, server, user, node, small_in_glance):
        before = Instance(node).id
        instance = server("rebuild", "--image", small_in_glance(user))
        instance.run("test ! -e /note; echo second > /note")
        assert instance.id != before
        assert node.lab.images.deployment(before)["state"] == "revoked"

    def test_the_management_port_leaves_with_the_hypervisor(self, node, vlan):
        instance = Instance(node)
        assert cables.at_the_switch(node) == [MANAGEMENT.name, vlan, vlan]
        node.lab.ironic.set_field(node.spec.uuid, "instance_info/lostwax_background_copy", True)
        cables.wait_until_unplugged(instance, lambda: cables.at_the_switch(node)[0] is None)
        instance.wait_until_left()
        assert cables.at_the_switch(node) == [None, vlan, vlan]
        assert cables.management_ports(node) == []

    def test_a_soft_reboot_then_starts_from_the_disk(self, server, node):
        assert server("reboot", "--soft").run("cat /note") == "second"
        assert node.virtualized() == [False]
        assert cables.at_the_switch(node)[0] is None
