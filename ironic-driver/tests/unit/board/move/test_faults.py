"""Whatever goes wrong, the instance ends on one node with its volume, or both are gone."""

import copy
import runpy
from pathlib import Path
from unittest import mock

import pytest
import requests
from ironic.common import context, states
from ironic.conductor import task_manager, utils as manager_utils
from ironic.db import api as db_api

from lostwax_ironic.conf import CONF
from lostwax_ironic.transfer import source, watch

death = runpy.run_path(str(Path(__file__).parents[2] / "transfer/test_death.py"))

HARDWARE = ("is_on", "attached", "mac")
# The shutdown, the detachment, a MAC address, the attachment, the power-on, and the other address.
CHANGES = 6


def snapshot(rack):
    """Return the essence of the world, and a function that brings it back."""
    db, saved, essence = db_api.get_instance(), [], []
    for slot in rack.machines:
        stored, port = db.get_node_by_id(slot.id), slot.port
        row = {name: copy.deepcopy(stored[name]) for name in death["COLUMNS"]}
        hardware = {name: getattr(slot.base, name) for name in HARDWARE}
        saved.append((slot, row, port, hardware))
        stage = row["driver_internal_info"].get("lostwax_journal", {}).get("stage")
        essence += [row["provision_state"], stage, row["instance_uuid"], port.address]
        essence += hardware.values()
    volumes, deployments = copy.deepcopy(rack.a.base.volumes), dict(rack.images.deployments)

    def bring_back():
        rack.a.base.volumes.update(copy.deepcopy(volumes))
        rack.images.deployments = dict(deployments)
        for slot, _, port, _ in saved:
            slot.set(instance_uuid=None)
            db.update_port(port.id, {"address": f"02:00:00:00:00:{port.id % 256:02x}"})
        for slot, row, port, hardware in saved:
            slot.set(**row)
            db.update_port(port.id, {"address": port.address})
            vars(slot.base).update(hardware)

    return tuple(essence), bring_back


def deaths_in(rack, life):
    """Live through it once. Then yield at each of its moments, with a restarted conductor."""
    worlds = death["worlds_of"](rack, life, snapshot, also=[(rack, "on_change")])
    assert len(worlds) > 5
    for essence, bring_back in worlds.items():
        # Cleaning is Ironic's own work, which an operator repeats.
        if states.CLEANING not in essence:
            bring_back()
            for state in (states.SERVICING, states.DEPLOYING, states.DELETING):
                rack.manager._fail_transient_state(state, "The conductor has restarted")
            print("The conductor died at", essence)
            yield


def test_a_conductor_dies_at_every_step_of_a_move(rack):
    rack.request()
    for _ in deaths_in(rack, rack.settle):
        rack.settle()
        rack.assert_on(rack.b, "done")


def test_a_cancel_comes_at_every_step(rack):
    rack.request()
    outcomes = set()
    for _ in deaths_in(rack, rack.settle):
        if rack.a.stage in ("new", "stopping", "sent"):
            is_too_late = rack.b.stage == "arrived" or rack.b.base.is_on
            rack.call("do_provisioning_action", rack.a, "abort")
            rack.advance(rack.a)
            rack.settle()
            rack.assert_on(*(rack.b, "done") if is_too_late else (rack.a, "cancelled"))
            outcomes.add(is_too_late)
    assert outcomes == {False, True}


def test_an_undeploy_comes_at_every_step(rack):
    rack.request()
    places = set()
    for _ in deaths_in(rack, rack.settle):
        if rack.a.stage in ("new", "stopping", "sent"):
            places.add((bool(rack.a.base.attached), bool(rack.b.base.attached)))
            rack.call("do_node_tear_down", rack.a)
            rack.settle()
            rack.assert_gone()
    assert places == {(True, False), (False, False), (False, True)}


@pytest.fixture
def attached(sent):
    """The destination has the volume, and its base went down before the power-on."""

    def go_down(slot, send):
        answer = send()
        slot.base.is_down = bool(slot.base.attached)
        return answer

    with mock.patch.object(sent, "on_change", go_down):
        sent.advance(sent.b)
    assert (sent.b.stage, sent.b.base.attached) == ("starting", sent.volume)
    return sent


def recover(rack, later):
    for slot in rack.machines:
        slot.base.is_down = False
    later(watch.RETRY_SECONDS)


def test_a_conductor_dies_at_every_step_of_the_way_back(attached, later):
    recover(attached, later)
    for _ in deaths_in(attached, attached.settle):
        attached.settle()
        attached.assert_on(attached.a, "failed")


def test_a_conductor_dies_at_every_step_of_an_undeploy(attached, later):
    rack = attached
    recover(rack, later)
    for _ in deaths_in(rack, lambda: rack.call("do_node_tear_down", rack.a)):
        if rack.a.state != states.SERVICEWAIT:
            rack.settle()
            if rack.a.state == states.ERROR:
                # The move was over, so it is an undeploy like any other.
                assert rack.volumes == []
                rack.call("do_node_tear_down", rack.a)
            rack.assert_gone()


@pytest.mark.parametrize("arrives", [False, True], ids=["request lost", "answer lost"])
def test_a_base_goes_down_at_every_change(rack, later, arrives):
    rack.request()
    _, bring_back = snapshot(rack)
    holders = []
    for fatal in range(CHANGES):
        bring_back()
        count = iter(range(100))

        def go_down(slot, send, count=count, fatal=fatal):
            if next(count) != fatal:
                return send()
            if arrives:
                send()
            slot.base.is_down = True
            raise requests.ConnectionError("Connection reset")

        rack.on_change = go_down
        rack.poll(5)
        recover(rack, later)
        rack.settle()
        holders.append(rack.a if rack.a.node.instance_uuid else rack.b)
        rack.assert_on(holders[-1], "done" if holders[-1] is rack.b else "failed")
    # The power-on decides.
    assert holders == [rack.a] * (5 - arrives) + [rack.b] * (1 + arrives)


def test_the_instance_does_not_wait_for_a_dead_base_that_never_had_its_volume(sent, later):
    sent.b.base.is_down = True
    sent.poll()
    assert (sent.a.base.attached, sent.a.base.is_on) == (sent.volume, True)
    later(source.RELEASE_SECONDS)
    sent.poll(1)
    assert (sent.a.state, sent.b.state) == (states.ACTIVE, states.DEPLOYWAIT)

    # The late destination must leave alone the volume of the next move, which it finds in the pool.
    third = sent.add()
    sent.request(destination=third.uuid)
    for slot in (sent.a, third, sent.a):
        sent.advance(slot)
    recover(sent, later)
    sent.advance(sent.b)
    sent.settle()
    sent.assert_on(third, "done")


def test_nor_for_a_destination_without_a_conductor(sent, later):
    later(CONF.lostwax.contact_timeout + 1)
    sent.advance(sent.a)
    assert (sent.a.base.attached, sent.a.base.is_on) == (sent.volume, True)
    sent.settle()
    sent.assert_on(sent.a, "failed")
    assert "contact_timeout" in sent.a.shown["error"]


def test_it_waits_for_a_dead_base_that_has_it_and_says_so(attached):
    attached.poll()
    assert not attached.a.base.is_on
    assert "attached elsewhere" in attached.a.node.last_error


def test_an_undeploy_outlasts_a_dead_base_that_has_the_volume(attached, later):
    attached.call("do_node_tear_down", attached.a)
    assert (attached.a.state, attached.volumes) == (states.ERROR, [attached.volume])
    recover(attached, later)
    attached.settle()
    attached.assert_gone()


def test_a_source_that_is_down_holds_up_only_itself(sent, later):
    sent.a.base.is_down = True
    sent.poll()
    assert (sent.b.state, sent.b.base.is_on, sent.a.shown["state"]) == (states.ACTIVE, True, "done")

    # Its late clean-up finds the volume in the pool, on its way to a third slot.
    third = sent.add()
    sent.request(sent.b, destination=third.uuid)
    for slot in (sent.b, third, sent.b):
        sent.advance(slot)
    recover(sent, later)
    sent.advance(sent.a)
    assert (sent.a.state, sent.volumes) == (states.AVAILABLE, [sent.volume])
    sent.settle()
    sent.assert_on(third, "done")


def test_a_source_that_somebody_starts_is_switched_off(sent):
    sent.call("change_node_power_state", sent.a, states.POWER_ON)
    assert sent.a.base.is_on
    sent.advance(sent.a)
    assert not sent.a.base.is_on


def test_ironics_time_out_spares_a_destination_that_has_the_volume(attached, later):
    recover(attached, later)
    attached.b.base.is_on = True
    with task_manager.acquire(context.get_admin_context(), attached.b.uuid) as task:
        manager_utils.cleanup_after_timeout(task)
    assert (attached.b.state, attached.b.base.is_on) == (states.DEPLOYFAIL, True)
    attached.settle()
    attached.assert_on(attached.b, "done")
