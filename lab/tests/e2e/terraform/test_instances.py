"""`lostwax_instance` on Ironic's fake hardware."""

import sqlite3
import time
from contextlib import closing

import pytest

from .steps import allocations, holdings, refusal, resource

IT = "lostwax_instance.it"


def instance(**arguments):
    return resource("instance", **{"name": "web", "image": "debian", **arguments})


def test_create_update_drift_import_and_destroy(lab, space, new_space, fake_node):
    fake_node("plain", "CUSTOM_OLD")
    uuid = fake_node("fast", "CUSTOM_FAST", "CUSTOM_NEW")
    key = lab.state.ssh_key.with_suffix(".pub").read_text()
    fixed = {"resource_class": "fake", "user_data": "#cloud-config\n", "ssh_keys": [key]}
    space.write(instance(traits=["CUSTOM_FAST"], policy="resident", **fixed))
    space.apply()
    made = space.state()[IT]
    assert (made["current_node"], made["provision_state"]) == (uuid, "active")
    assert [each["extra"] for each in allocations(lab)] == [{}]
    assert space.plan() == {}

    wanted = fixed | {
        "name": "renamed",
        "traits": ["CUSTOM_FAST", "CUSTOM_NEW"],
        "policy": "vanish",
        "background_copy": False,
        "moderation": {"guest_io_threshold": 10_000_000, "busy_share_percent": 0},
        "power_state": "off",
    }
    space.write(instance(**wanted))
    assert space.plan() == {IT: "update"}
    space.apply()

    def assert_changed():
        node = lab.ironic.node(uuid)
        assert (node["instance_uuid"], node["power_state"]) == (made["id"], "power off")
        info = node["instance_info"] | {"configdrive": None}
        assert sorted(info.pop("traits")) == wanted["traits"]
        assert info == {
            "configdrive": None,
            "display_name": "renamed",
            "image_source": "lostwax://debian",
            "image_type": "whole-disk",
            "lostwax_policy": "vanish",
            "lostwax_background_copy": False,
            "lostwax_guest_io_threshold": 10_000_000,
            "lostwax_busy_share_percent": 0,
        }

    assert_changed()
    assert space.plan() == {}

    lab.ironic.set_field(uuid, "instance_info/lostwax_write_interval_ms", 5)
    lab.ironic.change("PUT", uuid, "/states/power", {"target": "power on"})
    lab.ironic.wait_for_state(uuid, "active")
    space.apply()
    assert_changed()

    for loses_the_disk in (
        {"image": "ubuntu"},
        {"user_data": "#cloud-config\nhostname: other"},
        {"ssh_keys": []},
        {"policy": "resident"},
        {"traits": ["CUSTOM_OLD"]},
        {"resource_class": None, "node": "plain"},
    ):
        space.write(instance(**wanted | loses_the_disk))
        assert space.plan() == {IT: "replace"}, loses_the_disk
    space.write(
        instance(**wanted | {"resource_class": None, "node": "fast", "image": "lostwax://debian"})
    )
    assert space.plan() == {}

    other = new_space()
    other.write(instance(**wanted | {"wait_for": "active"}))
    other.run("import", IT, made["id"])
    assert other.plan() == {}

    space.destroy()
    assert other.plan() == {IT: "create"}


def test_a_replacement_takes_the_same_node(space, fake_node):
    uuid = fake_node("only")
    ids = set()
    for image in ("debian", "ubuntu"):
        space.write(instance(node="only", image=image))
        space.apply()
        assert space.state()[IT]["current_node"] == uuid
        ids.add(space.state()[IT]["id"])
    assert len(ids) == 2
    space.destroy()


def test_one_that_was_deployed_by_hand_is_imported(lab, space, fake_node):
    fake_node("by-hand")
    lab.ironic.set_field("by-hand", "instance_info", {"image_source": "lostwax://debian"})
    lab.ironic.provision("by-hand", "active")
    lab.ironic.wait_for_state("by-hand", "active")
    space.write(instance(node="by-hand", user_data="#!/bin/sh"))
    space.run("import", IT, "by-hand")
    assert space.plan() == {}
    space.destroy()


def test_too_few_nodes_leak_no_allocation_and_one_more_converges(lab, space, fake_node):
    fake_node("first")
    space.write(instance(count=2, resource_class="fake"))
    assert "Ironic found no node" in refusal(space)
    assert len(space.state()) == len(allocations(lab)) == 1
    fake_node("second")
    assert "1 added" in space.apply()
    space.destroy()
    assert allocations(lab) == []


def write_node(lab, name, column, value):
    """Behind Ironic's back, since its fake hardware neither fails nor takes long."""
    with closing(sqlite3.connect(lab.state.run / "ironic.sqlite", timeout=60)) as database:
        database.execute(f"UPDATE nodes SET {column} = ? WHERE name = ?", (value, name))
        database.commit()


@pytest.mark.parametrize("state", ["deploy failed", "error"])
def test_a_wreck_is_replaced(lab, space, fake_node, state):
    fake_node("wreck")
    space.write(instance(node="wreck"))
    space.apply()
    write_node(lab, "wreck", "provision_state", state)
    assert "1 added, 0 changed, 1 destroyed" in space.apply()
    assert lab.ironic.node("wreck")["provision_state"] == "active"
    space.destroy()


@pytest.mark.full
def test_a_lock_is_waited_out_until_the_deadline(lab, space, fake_node):
    fake_node("locked")
    space.write(instance(node="locked", blocks='timeouts { update = "8s" }'))
    space.apply()
    write_node(lab, "locked", "reservation", "elsewhere")
    space.write(instance(node="locked", name="other", blocks='timeouts { update = "8s" }'))
    said = refusal(space)
    assert "`timeouts` allows ran out" in said
    assert "locked by elsewhere" in said
    assert space.state()[IT]["name"] == "web"

    destroying = space.start("destroy", "-auto-approve")
    time.sleep(20)  # Longer than the clients' usual retries.
    assert destroying.poll() is None
    write_node(lab, "locked", "reservation", None)
    said = destroying.communicate()[0]
    assert (destroying.returncode, holdings(lab, "locked")) == (0, {}), said


def test_contradictions_are_refused_in_the_plan(space):
    space.write(instance(node="any", policy="resident", wait_for="bare_metal"))
    assert "would wait for ever" in refusal(space, "plan")
