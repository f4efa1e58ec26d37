"""The parts of Nova's hooks that need no Nova. The lab's tests drive the rest."""

import json
import subprocess
import sys

import pytest
from keystoneauth1.adapter import Adapter
from keystoneauth1.session import Session

from lostwax_ironic.status import State, Status
from lostwax_nova import move, release
from lostwax_nova.move import End, Move, Outcome, Unfit, Wish
from lostwax_nova.nodes import COLD, TARGET, IronicError, Nodes, Transfer

RESIDENT = Status(State.RESIDENT, policy="resident")
PROVISION = "/nodes/a/states/provision"


@pytest.fixture
def nodes(web):
    web.serve(PROVISION, b"", 202)
    session = Session()
    session.session.trust_env = False
    return Nodes(lambda: Adapter(session, service_type="baremetal", endpoint_override=web.url))


@pytest.fixture
def show(web):
    """Has Ironic show a node. The instance is `i`, and the transfer `t` unless another is named."""

    def serve(
        uuid, state, instance=None, transfer=None, status=None, marks=None, slot=None, **record
    ):
        record = {"id": "t", "instance_uuid": "i", "state": transfer, **record}
        resource_class, pool = slot or ("metal", None)
        properties = {"lostwax_status": status and status.to_json(), "lostwax_pool": pool}
        node = {
            "uuid": uuid,
            "name": f"node-{uuid}",
            "instance_uuid": instance,
            "provision_state": state,
            "last_error": None,
            "driver": "lostwax-board" if slot else "lostwax",
            "resource_class": resource_class,
            "driver_info": marks or {},
            "properties": properties | ({"lostwax_transfer": record} if transfer else {}),
        }
        for name in (uuid, node["name"]):
            web.serve(f"/nodes/{name}", json.dumps(node).encode())
        return node

    return serve


@pytest.fixture
def way(nodes):
    return Move(nodes, "i", "a", "b")


def sent(web):
    return [json.loads(request.body) for request in web.requests if request.command != "GET"]


@pytest.mark.parametrize("version", ["33.0.0", "34.1.0", "35.0.0", "340.0.0", "0.0.1.dev7"])
def test_a_release_that_was_not_tested_is_refused_by_name(version):
    assert version in release.refusal(version)
    assert release.refusal("34.0.1") is None


@pytest.mark.parametrize(
    ("status", "state", "reason"),
    [
        (None, "active", "policy `resident`"),
        (Status(State.DONE), "active", "policy `resident`"),
        (Status(State.COPYING, policy="resident"), "active", "not whole yet"),
        (RESIDENT, "rescue", "is `rescue`"),
    ],
)
def test_an_instance_that_cannot_move_is_refused(nodes, show, status, state, reason):
    show("a", state, "i", status=status)
    with pytest.raises(Unfit, match=reason):
        move.check(nodes, "a")


def test_one_that_has_just_arrived_may_move_on_without_a_status(nodes, show):
    show("a", "active", "i", "done")
    assert move.check(nodes, "a") == Wish()


def test_the_chosen_target_is_used_once(web, nodes, show):
    show("a", "active", "i", status=RESIDENT, marks={TARGET: "node-b"})
    show("b", "available")
    assert move.check(nodes, "a") == Wish("b")
    assert sent(web) == [[{"op": "remove", "path": f"/driver_info/{TARGET}"}]]


@pytest.mark.parametrize(("target", "reason"), [("b", "is `cleaning`"), ("c", "is no node")])
def test_a_bad_target_is_refused_and_forgotten(web, nodes, show, target, reason):
    show("a", "active", "i", status=RESIDENT, marks={TARGET: target})
    show("b", "cleaning")
    with pytest.raises(Unfit, match=reason):
        move.check(nodes, "a")
    assert len(sent(web)) == 1


def test_the_request_that_the_mark_names_is_cold_and_needs_no_hypervisor(web, nodes, show):
    show("a", "active", "i", status=Status(State.DONE), marks={TARGET: "b", COLD: "req-1"})
    show("b", "available")
    assert move.check(nodes, "a", "req-1") == Wish("b", cold=True)
    assert sent(web) == [[{"op": "remove", "path": f"/driver_info/{k}"} for k in (TARGET, COLD)]]


@pytest.mark.parametrize(
    ("mark", "request_id"), [("req-1", "req-2"), ("req-1", None), (None, None)]
)
def test_a_mark_that_was_left_behind_reboots_nothing(web, nodes, show, mark, request_id):
    show("a", "active", "i", status=RESIDENT, marks={COLD: mark})
    assert move.check(nodes, "a", request_id) == Wish()
    assert sent(web) == [[{"op": "remove", "path": f"/driver_info/{COLD}"}]]


def test_a_board_does_not_migrate_live(nodes, show):
    show("a", "active", "i", "done", slot=("board", "p"))
    with pytest.raises(Unfit, match="is a board"):
        move.check(nodes, "a")


def test_a_chosen_slot_is_claimed_by_its_own_class(nodes, show):
    show("a", "active", "i", marks={TARGET: "b", COLD: "req-1"}, slot=("board", "p"))
    show("b", "available", slot=("board-vm", "p"))
    assert move.check(nodes, "a", "req-1") == Wish("b", cold=True, resource_class="board-vm")


@pytest.mark.parametrize("slots", [(("board", "p"), None), (None, ("board", "p"))])
def test_nothing_moves_between_a_board_and_a_server(nodes, show, slots):
    show("a", "active", "i", marks={TARGET: "b", COLD: "req-1"}, slot=slots[0])
    show("b", "available", slot=slots[1])
    with pytest.raises(Unfit, match="only one is a board"):
        move.check(nodes, "a", "req-1")


def test_the_scheduler_is_offered_only_like_slots_of_the_pool(web, nodes, show):
    home = {"redfish_address": "https://base-0.test"}
    show("a", "active", "i", marks={COLD: "req-1", **home}, slot=("board-vm", "p"))
    own = show("d", "available", marks=home, slot=("board-vm", "p"))
    near, far = (show(n, "available", slot=("board-vm", p)) for n, p in (("b", "p"), ("c", "q")))
    web.serve("/nodes/", json.dumps({"nodes": [far, near, own]}).encode())
    wish = move.check(nodes, "a", "req-1")
    assert wish == Wish(cold=True, choices=("d", "b"), resource_class="board-vm")
    assert "resource_class=board-vm" in web.requests[-1].path

    web.serve("/nodes/", json.dumps({"nodes": [far]}).encode())
    with pytest.raises(Unfit, match="resource class and the pool"):
        move.check(nodes, "a", "req-1")


@pytest.mark.parametrize("cold", [False, True])
def test_the_step_is_asked_for_without_the_agent(web, show, way, cold):
    show("a", "active", "i")
    way.begin(cold=cold)
    (body,) = sent(web)
    assert body["disable_ramdisk"] is True
    assert body["service_steps"][0]["args"] == {"destination": "b", "cold": cold, "nova": True}
    assert web.requests[-1].headers["X-OpenStack-Ironic-API-Version"] == "1.108"


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        (("servicing", "i"), ("available",)),
        (("service wait", "i", "copying"), ("wait call-back", None, "copying")),
        (("service failed", "i", "copying"), ("wait call-back", None, "copying")),
        (("service wait", None, "handing_over"), ("wait call-back", None, "handing_over")),
        (("service wait", None, "handing_over"), ("wait call-back", "i", "handing_over")),
        (None, ("wait call-back", None, "handing_over")),
    ],
)
def test_no_step_on_the_way_is_taken_for_the_end(show, way, source, destination):
    if source:
        show("a", *source)
    show("b", *destination)
    assert isinstance(way.look(), Transfer)


@pytest.mark.parametrize(
    ("source", "destination", "end"),
    [
        (("service wait", None, "handing_over"), ("active", "i", "done"), End.MOVED),
        (("active", "another"), ("active", "i", "done"), End.MOVED),
        (("active", "i", "cancelled"), ("cleaning", None, "cancelled"), End.CANCELLED),
        (("active", "i", "failed"), ("wait call-back", None, "copying"), End.FAILED),
        (("active", "i"), ("available",), End.FAILED),
        (("available", None, "cancelled"), ("available", None, "cancelled"), End.LOST),
    ],
)
def test_the_nodes_alone_tell_a_restarted_service_the_end(show, way, source, destination, end):
    show("a", *source)
    show("b", *destination)
    assert way.look().end is end


def test_a_failure_has_its_own_cause_and_no_earlier_one(show, way):
    show("a", "active", "i", "failed", id="earlier", error="a cut cable")
    show("b", "available")
    way.begin()
    assert "did not begin" in way.look().cause
    show("a", "active", "i", "failed", error="another CPU")
    assert way.look() == Outcome(End.FAILED, "another CPU")


def test_a_request_that_fails_is_followed_in_case_it_arrived(web, show, way):
    web.serve(PROVISION, b"", 504)
    show("a", "servicing", "i")
    show("b", "available")
    way.begin()
    assert isinstance(way.look(), Transfer)
    show("a", "active", "i")
    assert "504" in way.look().cause


def test_an_outage_is_no_end(web, way):
    web.serve("/nodes/a", b"", 500)
    with pytest.raises(IronicError):
        way.look()


def test_an_abort_waits_for_its_own_step_and_is_sent_once(web, show, way):
    show("b", "wait call-back", None, "copying")
    for too_early in (("servicing", "i", "preparing"), ("service wait", "i")):
        show("a", *too_early)
        way.look(cancel=True)
    assert sent(web) == []
    show("a", "service wait", "i", "copying")
    way.look(cancel=True)
    way.look(cancel=True)
    assert sent(web) == [{"target": "abort"}]


def test_it_needs_nothing_of_ironic():
    imports = "import sys, lostwax_nova.move; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", imports], text=True).split()
    assert {"ironic", "lostwax_ironic"}.isdisjoint(modules)
