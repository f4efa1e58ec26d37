"""Live migration as an admin asks Nova for it. One server goes through all of the tests in turn."""

import json
from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import neutron, nova

pytestmark = pytest.mark.full

CLASS = "moving"
TRAIT = "CUSTOM_LOSTWAX_POLICY_RESIDENT"
TARGET = "driver_info/lostwax_migration_target"
HARDWARE = Hardware(cpus=1, memory_mib=512, disk_bytes=320 * MIB, tenant_nic="e1000e")
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
TIMEOUT = 900


class Server:
    """What each service knows of it."""

    def __init__(self, lab, nodes, server_id):
        self.lab, self.nodes, self.id = lab, nodes, server_id
        self.nova = lab.cloud.client("compute", **{"OpenStack-API-Version": "compute 2.84"})
        self.addresses = self._addresses()
        self.boot_id = Instance(self.node).run(BOOT_ID)
        self._ended = 0

    @property
    def node(self):
        (node,) = (each for each in self.nodes if each.record()["instance_uuid"] == self.id)
        return node

    def shown(self):
        return self.nova.get(f"/servers/{self.id}")["server"]

    def migrations(self):
        listed = self.nova.get(f"/os-migrations?instance_uuid={self.id}")["migrations"]
        return sorted(listed, key=lambda migration: migration["id"])

    def causes(self):
        """Those that `openstack server event show` gives for the latest action."""
        actions = f"/servers/{self.id}/os-instance-actions"
        latest = self.nova.get(actions)["instanceActions"][0]["request_id"]
        events = self.nova.get(f"{actions}/{latest}")["instanceAction"]["events"]
        return " ".join(event["details"] or "" for event in events)

    def make_ready(self, **status):
        """Wait until it can go to any of the other nodes, and return the one that has it."""
        source = self.node
        wait_for_status(source, **status or {"state": "resident"})
        for other in self.nodes:
            if other is not source:
                record = self.lab.ironic.wait_for_state(other.spec.uuid, "available", TIMEOUT)
                compute.wait_until_offered(self.lab.cloud, record)
        self._ended = len(self.migrations())
        return source

    def wait_until_ended(self):
        """Return the status of the migration that was asked for after `make_ready`."""

        def ended():
            new = self.migrations()[self._ended :]
            is_over = new and new[0]["status"] in ("completed", "cancelled", "failed", "error")
            return is_over and not self.shown()["OS-EXT-STS:task_state"] and new[0]["status"]

        return wait.until(ended, "the migration to end", TIMEOUT, interval=2)

    def assert_all_agree(self):
        """Return the node on which they have it."""
        node, shown = self.node, self.shown()
        assert shown["status"] == "ACTIVE"
        assert shown["OS-EXT-SRV-ATTR:hypervisor_hostname"] == node.spec.uuid

        record = node.record()
        assert (record["provision_state"], record["maintenance"]) == ("active", False)
        assert record["lessee"] == shown["tenant_id"]

        placement = self.lab.cloud.client("placement")
        for each in self.nodes:
            held = placement.get(f"/resource_providers/{each.spec.uuid}/allocations")
            assert list(held["allocations"]) == ([self.id] if each is node else [])

        (port,) = self._ports()
        assert port["binding:host_id"] == node.spec.uuid
        assert port["mac_address"] == node.tenant_mac
        assert self._addresses() == self.addresses
        vifs = self.lab.ironic.get(f"/v1/nodes/{node.spec.uuid}/vifs")["vifs"]
        assert vifs == [{"id": port["id"]}]

        instance = Instance(node)
        instance.wait_for_ssh()
        assert instance.run(BOOT_ID) == self.boot_id
        return node

    def _ports(self):
        return self.lab.cloud.client("network").get(f"/v2.0/ports?device_id={self.id}")["ports"]

    def _addresses(self):
        return [(port["id"], port["mac_address"], port["fixed_ips"]) for port in self._ports()]


def wait_for_status(node, **wanted):
    def shown():
        return wanted.items() <= node.record()["properties"].get("lostwax_status", {}).items()

    wait.until(shown, f"{node.name} to show {wanted}", TIMEOUT, interval=2)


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

    def test_an_unlike_target_fails_with_its_cause(self, lab, server, add_node, migrate):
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
        assert transfer["error"][:100] in server.causes()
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

    def test_it_still_moves_cold_and_to_an_unlike_node(
        self, lab, cloud, openstack, server, tmp_path, monkeypatch
    ):
        source = server.make_ready(policy="vanish")
        target = next(each for each in reversed(server.nodes) if each is not source)
        # Ironic wants the system's admin, and Nova a project's.
        monkeypatch.chdir(tmp_path)
        clouds = {"clouds": {"nova": cloud.credentials("admin")}}
        (tmp_path / "clouds.yaml").write_text(json.dumps(clouds))
        options = ("--cold", "--to", target.name, "--nova-cloud", "nova", "--wait")
        openstack("system", "lostwax", "migrate", server.id, *options)
        assert server.wait_until_ended() == "completed", server.causes()

        instance = Instance(target)
        instance.wait_for_ssh()
        earlier, server.boot_id = server.boot_id, instance.run(BOOT_ID)
        assert server.boot_id != earlier
        lab.ironic.wait_for_state(source.spec.uuid, "available", TIMEOUT)
        assert server.assert_all_agree() is target
        assert not any("lostwax_migration" in key for key in source.record()["driver_info"])
