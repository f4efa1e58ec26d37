"""Applies that fail, time out or are interrupted, on nodes of the real driver."""

import os
import signal
import uuid

import pytest

from lostwax_lab import wait
from lostwax_lab.bmc.quirks import Quirk
from lostwax_lab.machine.hardware import MIB, Hardware

from .. import source
from .steps import allocations, block, flowing, holdings, refusal, resource

IT = "lostwax_instance.it"
SMALL = Hardware(cpus=1, disk_bytes=320 * MIB)


@pytest.fixture
def node(rack):
    return rack(f"tf-{uuid.uuid4().hex[:6]}", SMALL, resource_class="emulated")


def instance(node, image, url=None, **arguments):
    url = url or node.lab.publish(image.path, f"{image.sha256}.img")
    named = {"name": "web", "node": node.name, "image": url, "image_checksum": image.sha256}
    return resource("instance", **named | arguments)


@pytest.fixture
def stuck(small):
    """A URL whose download does not end until `go` is set."""
    with source.held_back(small.path) as held:
        held.url = f"{held.server}/{uuid.uuid4()}.raw"
        yield held


def assert_nothing_is_left(space, node):
    assert (space.state(), holdings(node.lab, node.name), allocations(node.lab)) == ({}, {}, [])


def start_until(space, is_due):
    applying = space.start("apply", "-auto-approve")
    wait.until(lambda: applying.poll() is not None or is_due(), "the apply to get there", 300)
    assert applying.poll() is None, applying.communicate()[0]
    return applying


def test_a_failed_deployment_shows_the_last_error_and_frees_the_node(space, node, small):
    node.bmc.set_quirks(Quirk.IGNORE_OVERRIDE)
    space.write(instance(node, small))
    said = refusal(space)
    assert 'in the state "deploy failed"' in said
    assert "but reports no override" in said
    assert_nothing_is_left(space, node)


@pytest.mark.full
def test_a_stuck_deployment_times_out_and_frees_the_node(space, node, small, stuck):
    space.write(instance(node, small, stuck.url, blocks=block("timeouts", create="15s")))
    said = refusal(space)
    assert "`timeouts` allows ran out" in said
    assert f"The node {node.name} is in the state" in said
    assert_nothing_is_left(space, node)


@pytest.mark.full
def test_ctrl_c_frees_the_node(space, node, small, stuck):
    space.write(instance(node, small, stuck.url))
    applying = start_until(space, lambda: stuck.downloads)
    os.killpg(applying.pid, signal.SIGINT)
    assert "run was interrupted" in flowing(applying.communicate()[0])
    assert_nothing_is_left(space, node)


@pytest.mark.full
def test_the_next_apply_takes_up_what_a_killed_one_began(lab, space, node, small, stuck):
    space.write(instance(node, small, stuck.url))
    applying = start_until(space, lambda: stuck.downloads)
    os.killpg(applying.pid, signal.SIGKILL)
    applying.communicate()
    (orphan,) = allocations(lab)
    assert space.state() == {}

    stuck.go.set()
    space.apply()
    assert space.state()[IT]["id"] == orphan["uuid"]
    assert node.record()["provision_state"] == "active"
    space.destroy()
    assert_nothing_is_left(space, node)


@pytest.mark.full
def test_a_provider_that_outlives_terraform_leaves_its_instance_to_be_found(
    lab, space, node, small
):
    lab.ironic.set_field(node.name, "driver_info/lostwax_write_interval_ms", 60_000)
    space.write(instance(node, small, wait_for="copied"))
    applying = start_until(space, lambda: node.record()["provision_state"] == "active")
    wait.until(
        lambda: node.record()["properties"]["lostwax_status"]["state"] == "copying", "copy", 60
    )
    applying.kill()
    applying.communicate()

    space.write(instance(node, small))
    space.apply()
    assert [each["uuid"] for each in allocations(lab)] == [space.state()[IT]["id"]]
    space.destroy()
    assert_nothing_is_left(space, node)


@pytest.mark.full
def test_a_wait_past_active_only_warns_and_the_copy_is_steered_in_place(lab, space, node, small):
    slow = {"wait_for": "copied", "policy": "resident", "moderation": {"write_interval_ms": 60_000}}
    space.write(instance(node, small, blocks=block("timeouts", create="120s"), **slow))
    said = flowing(space.apply())
    assert 'Warning: The instance is kept, but has not reached "copied"' in said
    made = space.state()[IT]
    assert (made["status"], made["copy_state"]) == (None, "copying")
    assert 0 < made["progress"] < 100
    assert space.plan() == {}

    space.write(instance(node, small, wait_for="copied", policy="resident"))
    assert "Warning" not in space.apply()
    assert (space.state()[IT]["copy_state"], node.virtualized()) == ("resident", [True])

    space.write(instance(node, small, wait_for="bare_metal", policy="vanish"))
    assert "Warning" not in space.apply()
    assert (space.state()[IT]["hypervisor_state"], node.virtualized()) == ("left", [False])

    for power, is_on in (("off", False), ("on", True)):
        space.write(instance(node, small, power_state=power))
        space.apply()
        assert (space.state()[IT]["id"], node.bmc.powered()) == (made["id"], is_on)
    space.destroy()
    assert_nothing_is_left(space, node)
