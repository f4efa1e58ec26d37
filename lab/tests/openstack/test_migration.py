"""Live migration as an admin asks Nova for it. One server goes through all of the tests in turn."""

from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import neutron, nova

from .server import TIMEOUT, Server, wait_for_status

pytestmark = pytest.mark.full

CLASS = "moving"
TRAIT = "CUSTOM_LOSTWAX_POLICY_RESIDENT"
TARGET = "driver_info/lostwax_migration_target"
HARDWARE = Hardware(cpus=1, memory_mib=512, disk_bytes=320 * MIB, tenant_nic="e1000e")


def wait_until_ironic_has_begun(source):
    """The destination has yet to boot, so there is time to interfere."""

    def has_begun():
        return source.record()["provision_state"] == "service wait"

    wait.until(has_begun, "Ironic to begin the migration", TIMEOUT)


@pytest.fixture(scope="class")
def add_node(lab, rack):
    def add(name, hardware=HARDWARE):
        node = rack(name, hardware, resource_class=CLASS)
        lab.ironic.change("PUT", node.spec.uuid, "/traits", {"traits": [TRAIT]})
        return node

    return add


@pytest.fixture(scope="class")
def server(lab, cloud, openstack, add_node, small_in_glance):
    nodes = [add_node("moving-a"), add_node("moving-b")]
    flavor = nova.add_flavor(cloud, CLASS, CLASS, TRAIT)
    for node in nodes:
        compute.wait_until_offered(cloud, node.record())
    options = ("--flavor", CLASS, "--image", small_in_glance("demo"), "--network", neutron.TENANT)
    try:
        openstack(
            "demo", "server", "create", *options, "--key-name", nova.KEY_PAIR, "--wait", CLASS
        )
        (node,) = (each for each in nodes if each.record()["instance_uuid"])
        Instance(node).wait_for_ssh()
        yield Server(lab, nodes, node.record()["instance_uuid"])
    finally:
        compute.delete_servers(cloud, "demo")
        cloud.client("compute").request("DELETE", f"/flavors/{flavor}")
        for node in nodes:
            lab.ironic.wait_for_state(node.spec.uuid, "available", TIMEOUT)


@pytest.fixture
def migrate(openstack, server):
    def run(status=0):
        return openstack("admin", "server", "migrate", "--live-migration", server.id, status=status)

    return run


class TestLiveMigration:
    def test_the_command_moves_the_server(self, server, migrate):
        source = server.make_ready()
        migrate()
        assert server.wait_until_ended() == "completed", server.causes()
        assert server.assert_all_agree() is not source

    def test_horizons_form_moves_it_back(self, cloud, server, dashboard):
        source = server.make_ready()
        dashboard.log_in("admin", cloud.password("admin"))
        dashboard.live_migrate(server.id)
        assert server.wait_until_ended() == "completed", server.causes()
        assert server.assert_all_agree() is not source

    def test_an_abort_leaves_it_where_it_was(self, server, migrate):
        source = server.make_ready()
        migrate()
        wait_until_ironic_has_begun(source)
        path = f"/servers/{server.id}/migrations/{server.migrations()[-1]['id']}"
        # What `openstack server migration abort` sends, which could take too long to start.
        server.nova.request("DELETE", path)
        assert server.wait_until_ended() == "cancelled"
        assert server.assert_all_agree() is source

    def test_a_restarted_compute_service_takes_the_migration_up(self, lab, server, migrate):
        source = server.make_ready()
        migrate()
        wait_until_ironic_has_begun(source)
        with lab.service_stopped("nova-compute"):
            assert server.shown()["status"] == "MIGRATING"
        assert server.wait_until_ended() == "completed", server.causes()
        assert server.assert_all_agree() is not source

    def test_an_unlike_target_fails_with_its_cause(self, lab, openstack, server, add_node, migrate):
        unlike = add_node("moving-unlike", replace(HARDWARE, memory_mib=768))
        server.nodes.append(unlike)
        source = server.make_ready()
        lab.ironic.set_field(source.spec.uuid, TARGET, unlike.name)
        migrate()
        assert server.wait_until_ended() == "failed"
        assert server.assert_all_agree() is source

        record = source.record()
        transfer = record["properties"]["lostwax_transfer"]
        assert (transfer["state"], transfer["peer"]) == ("failed", unlike.spec.uuid)
        event = ("server", "event", "show", "-fjson", server.id, server.latest_request())
        causes = (each["details"] or "" for each in openstack("admin", *event)["events"])
        assert transfer["error"][:100] in " ".join(causes)
        assert "lostwax_migration_target" not in record["driver_info"]

    def test_without_its_hypervisor_it_is_refused_at_once(self, lab, server, migrate):
        source = server.make_ready()
        lab.ironic.set_field(source.spec.uuid, "instance_info/lostwax_policy", "vanish")
        wait_for_status(source, policy="vanish")
        before = source.record()["properties"].get("lostwax_transfer")
        assert "does not have the policy `resident`" in migrate(status=1)
        assert server.wait_until_ended() == "error"
        assert server.assert_all_agree() is source
        assert source.record()["properties"].get("lostwax_transfer") == before

    def test_it_still_moves_cold_and_to_an_unlike_node(self, lab, server, migrate_cold):
        source = server.make_ready(policy="vanish")
        target = next(each for each in reversed(server.nodes) if each is not source)
        migrate_cold(server, "--to", target.name)
        assert server.wait_until_ended() == "completed", server.causes()

        server.wait_until_rebooted()
        lab.ironic.wait_for_state(source.spec.uuid, "available", TIMEOUT)
        assert server.assert_all_agree() is target
        assert not any("lostwax_migration" in key for key in source.record()["driver_info"])

    def test_a_cold_drain_moves_it_by_nova(self, lab, server, with_nova):
        source = server.make_ready(policy="vanish")
        with_nova("drain", source.name, "--cold")
        assert server.wait_until_ended() == "completed", server.causes()
        server.wait_until_rebooted()
        assert server.assert_all_agree() is not source
        assert source.record()["provision_state"] == "available"
