"""A server of Nova's that migrates among some nodes or slots."""

from lostwax_lab import wait
from lostwax_lab.instance import Guest
from lostwax_lab.openstack import compute

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
TIMEOUT = 900


class Server:
    """What each service knows of it."""

    def __init__(self, lab, nodes, server_id):
        self.lab, self.nodes, self.id = lab, nodes, server_id
        self.nova = lab.cloud.client("compute", **{"OpenStack-API-Version": "compute 2.84"})
        self.addresses = self._addresses()
        self.boot_id = Guest(self.node).run(BOOT_ID)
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

    def latest_request(self):
        actions = self.nova.get(f"/servers/{self.id}/os-instance-actions")
        return actions["instanceActions"][0]["request_id"]

    def causes(self):
        """Those of the latest action's events."""
        action = self.nova.get(f"/servers/{self.id}/os-instance-actions/{self.latest_request()}")
        events = action["instanceAction"]["events"]
        return " ".join(event["details"] or "" for event in events)

    def make_ready(self, **status):
        """Wait until it can go to any of the other nodes, and return the one that has it."""
        source = self.node
        wait_for_status(source, **status or {"state": "resident"})
        for other in self.nodes:
            if other is not source:
                record = self.lab.ironic.wait_for_state(other.name, "available", TIMEOUT)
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

    def wait_until_rebooted(self):
        guest = Guest(self.node)
        guest.wait_for_ssh()
        earlier, self.boot_id = self.boot_id, guest.run(BOOT_ID)
        assert self.boot_id != earlier

    def assert_all_agree(self):
        """Return the node on which they have it."""
        node, shown = self.node, self.shown()
        assert shown["status"] == "ACTIVE"
        assert shown["OS-EXT-SRV-ATTR:hypervisor_hostname"] == uuid_of(node)

        record = node.record()
        assert (record["provision_state"], record["maintenance"]) == ("active", False)
        assert record["lessee"] == shown["tenant_id"]

        placement = self.lab.cloud.client("placement")
        for each in self.nodes:
            held = placement.get(f"/resource_providers/{uuid_of(each)}/allocations")
            assert list(held["allocations"]) == ([self.id] if each is node else [])

        (port,) = self._ports()
        assert port["binding:host_id"] == uuid_of(node)
        assert port["mac_address"] == node.tenant_mac
        assert self._addresses() == self.addresses
        vifs = self.lab.ironic.get(f"/v1/nodes/{uuid_of(node)}/vifs")["vifs"]
        assert vifs == [{"id": port["id"]}]

        instance = Guest(node)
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


def uuid_of(node):
    return node.record()["uuid"]
