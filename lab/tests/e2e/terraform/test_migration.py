"""A resident instance that Terraform moves, and then an operator, between two emulated nodes."""

import json

import pytest

from lostwax_lab import network, wait
from lostwax_lab.instance import Instance, config_drive
from lostwax_lab.machine.hardware import MIB, Hardware

from .steps import allocations, hardware_blocks, node_names, resource

pytestmark = pytest.mark.full

IT = "lostwax_instance.it"
HARDWARE = Hardware(cpus=1, memory_mib=512, disk_bytes=320 * MIB, tenant_nic="e1000e")
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
TIMEOUT = 900


def enrolment(label, node):
    info = {
        "lostwax_address": f"{network.MANAGEMENT.address(node.spec.slot)}/24",
        "lostwax_hide_devices": node.hidden_devices,
    }
    return resource("node", hardware_blocks(node), label, name=node.name, driver_info=info)


def migrate_as_operator(lab, source, destination):
    """Begin it, and return a function that waits for its end."""
    arguments = {"destination": destination.record()["uuid"]}
    step = {"interface": "deploy", "step": "lostwax_migrate", "args": arguments}
    lab.ironic.provision(source.name, "service", service_steps=[step], disable_ramdisk=True)

    def has_ended():
        return source.record()["provision_state"] in ("active", "available")

    return lambda: wait.until(has_ended, "the migration to end", TIMEOUT, interval=1)


def test_an_edit_of_the_node_migrates_and_an_operators_move_stands(lab, space, machine, small):
    a, b = machine("tf-from", HARDWARE), machine("tf-to", HARDWARE)
    space.write(enrolment("a", a) + enrolment("b", b), "nodes.tf")
    macs = (a.tenant_mac, b.tenant_mac)
    arguments = {
        "name": "web",
        "image": lab.publish(small.path, f"{small.sha256}.img"),
        "image_checksum": small.sha256,
        "ssh_keys": [lab.state.ssh_key.with_suffix(".pub").read_text()],
        "network_data": json.dumps(config_drive(a, "web")["network_data"]),
        "policy": "resident",
        "wait_for": "copied",
    }

    def place(label):
        both = "  depends_on = [lostwax_node.a, lostwax_node.b]"
        space.write(resource("instance", both, node=f"${{lostwax_node.{label}.id}}", **arguments))

    def assert_it_runs_on(node):
        state, uuid = space.state()[IT], node.record()["uuid"]
        assert (state["id"], state["current_node"]) == (made["id"], uuid)
        assert [each["node_uuid"] for each in allocations(lab)] == [uuid]
        instance = Instance(node)
        instance.wait_for_ssh()
        assert instance.run(BOOT_ID) == boot_id

    place("a")
    assert "Warning" not in space.apply()
    made = space.state()[IT]
    Instance(a).wait_for_ssh()
    boot_id = Instance(a).run(BOOT_ID)

    place("b")
    assert space.plan() == {IT: "update"}
    log = space.folder / "provider.log"
    space.environment |= {"TF_LOG_PROVIDER": "info", "TF_LOG_PATH": str(log)}
    space.apply()
    assert "The instance is migrating" in log.read_text()
    assert_it_runs_on(b)
    wait.until(lambda: a.record()["provision_state"] == "available", "the source", TIMEOUT, 1)
    assert (b.tenant_mac, a.tenant_mac) == macs
    assert space.plan() == {}

    wait_for_the_end = migrate_as_operator(lab, b, a)
    assert space.plan() == {}
    wait_for_the_end()
    assert "0 added, 0 changed, 0 destroyed" in space.apply()
    assert_it_runs_on(a)

    space.destroy()
    assert allocations(lab) == []
    assert {a.name, b.name}.isdisjoint(node_names(lab))
    assert not a.bmc.powered()
