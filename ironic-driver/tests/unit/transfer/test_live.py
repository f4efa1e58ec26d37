"""Live migration, through a real conductor."""

from datetime import datetime
from unittest import mock

import pytest
from ironic import objects
from ironic.common import context, exception, states
from ironic.conductor import allocations
from oslo_messaging import ExpectedException

from lostwax_ironic import journal
from lostwax_ironic.transfer import ownership

ADMIN = context.get_admin_context()


def test_the_instance_moves_with_all_its_records_and_can_come_back(resident):
    rack, a, b = resident, resident.a, resident.b
    allocation = objects.Allocation(ADMIN, uuid=rack.instance, state="active")
    allocation.create()
    allocation.node_id = a.id
    allocation.save()
    a.set(protected=True, protected_reason="Mine")
    b.set(
        deploy_interface="autodetect",
        driver_info={**b.node.driver_info, "lostwax_hide_devices": "vga"},
    )
    info = a.node.instance_info

    rack.ask()
    assert (a.state, b.state) == (states.SERVICEWAIT, states.DEPLOYWAIT)
    assert (a.shown["peer"], b.shown["peer"]) == (b.uuid, a.uuid)
    assert b.macs["/nics/1"] == a.own_mac
    assert [text.splitlines()[-1] for text in rack.media] == ["hide = usb, vga"] * 2
    rack.images.report("disk")
    rack.poll(1, everything=True)
    assert (a.shown["state"], a.shown["percent"], b.shown["state"]) == ("copying", 50, "copying")

    rack.images.commit()
    rack.poll()
    assert b.node.properties["lostwax_status"]["policy"] == "resident"
    rack.poll(1, everything=True)
    assert (b.node.protected, b.node.protected_reason) == (True, "Mine")
    b.set(protected=False)
    rack.assert_moved()
    assert (b.node.instance_info, a.node.instance_info) == (info, {})
    assert objects.Allocation.get(ADMIN, rack.instance).node_id == b.id
    assert b.node.allocation_id == allocation.id
    assert (b.bmc.override, b.offs) == (("Cd", "Continuous"), 0)
    assert b.node.properties["lostwax_status"]["state"] == "resident"

    rack.ask(machine=b)
    rack.images.commit()
    rack.poll()
    rack.assert_moved(b, a)
    assert b.node.deploy_interface == "autodetect"


def test_the_destinations_own_policy_does_not_send_the_hypervisor_away(resident):
    a = resident.a
    info = {k: v for k, v in a.node.instance_info.items() if k != "lostwax_policy"}
    a.set(instance_info=info, driver_info={**a.node.driver_info, "lostwax_policy": "resident"})
    resident.ask()
    resident.images.commit()
    resident.poll(everything=True)
    resident.assert_moved()
    assert resident.b.bmc.cd.inserted


def test_a_dry_run_leaves_both_nodes_as_they_were_and_cleans_nothing(resident, configure):
    before = resident.b.node
    resident.ask(dry_run=True)
    configure("conductor", automated_clean=True)
    resident.images.end("fit")
    resident.poll()
    resident.assert_stayed("fit")
    assert resident.b.node.instance_info == before.instance_info
    assert resident.b.node.driver_internal_info.keys() <= {"last_power_state_change"}


@pytest.mark.parametrize("who", ["a", "b"])
def test_a_cancel_on_either_node_leaves_the_instance_running(moving, who):
    moving.abort(getattr(moving, who))
    moving.assert_stayed("cancelled")
    assert moving.a.node.last_error is None


def test_a_cancel_that_comes_too_late_goes_forwards(moving):
    moving.images.commit()
    moving.abort()
    moving.assert_moved()


def test_a_destination_that_was_written_to_is_cleaned(moving):
    cleanings = []
    original = moving.manager._get_steps_for_automated_cleaning
    moving.manager._get_steps_for_automated_cleaning = lambda task: (
        cleanings.append(task.node.uuid) or original(task)
    )
    moving.images.end("failed", "the CPUs differ")
    moving.poll()
    moving.assert_stayed("failed")
    assert "the CPUs differ" in moving.a.node.last_error
    assert cleanings == [moving.b.uuid]


@pytest.mark.parametrize("is_committed", [False, True])
def test_nothing_is_decided_while_the_image_service_is_down(moving, later, is_committed):
    if is_committed:
        moving.images.commit()
    moving.images.is_down = True
    moving.abort()
    later(100_000)
    moving.poll()
    assert (moving.a.state, moving.b.state) == (states.SERVICEWAIT, states.DEPLOYWAIT)
    assert (moving.a.offs, moving.b.offs) == (0, 0)
    moving.images.is_down = False
    moving.poll()
    moving.assert_moved() if is_committed else moving.assert_stayed("cancelled")


@pytest.mark.parametrize(
    ("report", "option"),
    [
        ({"state": "waiting"}, "contact_timeout"),
        ({"step": "connecting"}, "contact_timeout"),
        ({"seconds_since_heard": None}, "transfer_silence_timeout"),
        ({}, "transfer_timeout"),
    ],
)
def test_a_time_out_names_its_option(moving, later, report, option):
    moving.images.report(**{"step": "memory", **report})
    later(100_000)
    moving.poll()
    moving.assert_stayed("failed")
    assert f"[lostwax]{option}" in moving.a.shown["error"]


def test_ironics_own_time_outs_power_nothing_off(moving, configure):
    configure("conductor", poweroff_in_servicefail=True)
    moving.images.commit()
    for machine in (moving.a, moving.b):
        machine.set(provision_updated_at=datetime(2000, 1, 1))
    moving.manager._check_servicewait_timeouts(ADMIN)
    moving.manager._check_deploy_timeouts(ADMIN)
    assert (moving.a.state, moving.b.state) == (states.SERVICEFAIL, states.DEPLOYFAIL)
    assert (moving.a.offs, moving.b.offs) == (0, 0)
    moving.poll(everything=True)
    moving.assert_moved()
    assert moving.b.offs == 0


def test_a_destination_that_dies_before_the_hand_over_ends_the_migration(moving):
    moving.b.lose_power()
    moving.poll()
    moving.assert_stayed("failed")
    assert "destination was powered off" in moving.a.shown["error"]


def test_a_source_that_dies_before_the_hand_over_is_left_off(moving):
    moving.a.lose_power()
    moving.poll()
    assert (moving.a.state, moving.a.shown["state"]) == (states.ACTIVE, "failed")
    assert (moving.a.bmc.is_on, moving.b.bmc.is_on) == (False, False)


def test_a_destination_that_dies_after_the_hand_over_is_powered_on(moving):
    moving.images.commit("paused")
    moving.b.lose_power()
    moving.poll()
    moving.assert_moved()


def test_one_that_is_silent_is_waited_for_and_never_powered_off(moving, later):
    moving.images.commit("paused")
    moving.poll(everything=True)
    assert (moving.a.shown["state"], moving.a.offs, moving.b.offs) == ("handing_over", 0, 0)
    assert moving.a.bmc.override == ("Cd", "Continuous")
    later(61)
    moving.poll()
    moving.assert_moved()
    assert moving.b.offs == 0
    history = objects.NodeHistory.list_by_node_id(ADMIN, moving.b.id)
    assert any("not heard to resume" in each.event for each in history)


def test_the_source_is_not_reused_until_its_bmc_has_taken_the_other_mac(moving, later):
    moving.images.commit()
    moving.a.is_mac_fixed = True
    moving.poll()
    assert (moving.a.state, moving.b.state) == (states.SERVICEWAIT, states.ACTIVE)
    assert "cannot set the MAC address" in moving.a.node.last_error
    moving.a.is_mac_fixed = False
    later(31)
    moving.poll()
    moving.assert_moved()


@pytest.mark.parametrize("is_committed", [False, True])
def test_an_instance_that_is_undeployed_meanwhile_runs_nowhere(moving, is_committed):
    if is_committed:
        moving.images.commit()
    with pytest.raises(ExpectedException) as refusal:
        moving.call("do_node_tear_down", moving.b)
    assert refusal.value.exc_info[0] is exception.NodeProtected
    moving.call("do_node_tear_down", moving.a)
    moving.poll()
    for machine in (moving.a, moving.b):
        assert (machine.state, machine.mac) == (states.AVAILABLE, machine.own_mac)
        assert not machine.bmc.is_in_use
    assert moving.images.live() == []


def test_so_does_one_whose_records_had_been_copied(moving):
    moving.images.commit()
    with mock.patch.object(ownership, "journal", wraps=journal) as broken:
        broken.put.side_effect = exception.NodeLocked(node=moving.a.uuid, host="another")
        moving.poll(1)
    assert moving.b.node.instance_info == moving.a.node.instance_info
    moving.call("do_node_tear_down", moving.a)
    moving.poll()
    assert (moving.b.state, moving.b.bmc.is_in_use) == (states.AVAILABLE, False)


def test_each_conductor_touches_only_its_own_nodes_hardware(resident):
    def turn_of(machine):
        resident.manager._mapped_to_this_conductor = lambda uuid, *_: uuid == machine.uuid
        other = resident.b if machine is resident.a else resident.a
        looks = other.looks
        resident.poll(2)
        assert other.looks == looks

    resident.manager._mapped_to_this_conductor = lambda *_: False
    resident.ask()
    for machine in (resident.a, resident.b):
        turn_of(machine)
    resident.images.commit()
    for machine in (resident.a, resident.b, resident.a):
        turn_of(machine)
    resident.assert_moved()


def test_two_requests_do_not_end_up_with_one_destination(resident):
    other, spare = resident.add(), resident.add()
    resident.deploy(other)
    spare.set(maintenance=True)
    resident.manager._mapped_to_this_conductor = lambda *_: False
    resident.ask()
    resident.ask(machine=other)
    spare.set(maintenance=False)
    resident.manager._mapped_to_this_conductor = lambda *_: True
    resident.poll()
    assert {resident.a.shown["peer"], other.shown["peer"]} == {resident.b.uuid, spare.uuid}


def test_the_held_destination_is_no_allocations(moving):
    with pytest.raises(exception.AllocationFailed):
        allocations._candidate_nodes(
            ADMIN,
            objects.Allocation(
                ADMIN, uuid=moving.instance, resource_class="metal", candidate_nodes=[], owner=None
            ),
        )
