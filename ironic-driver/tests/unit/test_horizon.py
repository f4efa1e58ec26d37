"""The parts of Horizon's plug-in that need no Horizon. The lab's tests drive the rest."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from lostwax_horizon.nodes import Ironic, IronicUnavailable
from lostwax_horizon.status import DiskCopy
from lostwax_ironic.status import State, Status

NOW = datetime(2026, 3, 1, tzinfo=UTC)
COPYING = Status(State.COPYING, 9999, 10_000 * 1000, 1000, stale_at=NOW.timestamp() + 1).to_json()


def shown(status):
    return DiskCopy.of({"properties": {"lostwax_status": status}}, NOW)


def page(*instances, more=False):
    nodes = [{"uuid": f"under-{each}", "instance_uuid": each} for each in instances]
    return json.dumps({"nodes": nodes, "next": "http://elsewhere.test/" if more else None}).encode()


def test_it_reads_what_the_driver_writes():
    copy = shown(COPYING)
    assert (copy.percent, copy.time_left, copy.moving) == (0, (2, 46, 31), True)


@pytest.mark.parametrize(
    "change",
    [{"stall": "link"}, {"state": "paused"}, {"state": "done"}, {"stale_at": "2026-02-28T23:59"}],
)
def test_a_copy_that_stands_still_shows_no_pace(change):
    assert not shown(COPYING | change).moving


@pytest.mark.parametrize("status", [None, "text", COPYING | {"version": 2}, COPYING | {"state": 1}])
def test_a_status_that_is_not_ours_shows_nothing(status):
    assert shown(status) is None


@pytest.mark.parametrize("figure", ["50; color: red", -1, 101, float("nan"), [50]])
def test_a_bad_figure_is_left_out(figure):
    assert shown(COPYING | {"percent": figure}).percent is None


def test_it_pages_with_the_users_token_until_it_has_every_instance(web):
    web.serve("/v1/nodes", page("a", "other", more=True))
    query = "fields=uuid%2Cinstance_uuid%2Cdriver%2Cproperties&associated=true&marker=under-other"
    web.serve(f"/v1/nodes?{query}", page("b", more=True))
    assert Ironic(f"{web.url}/v1/", "token").nodes_of({"a", "b"}).keys() == {"a", "b"}
    assert [request.headers["X-Auth-Token"] for request in web.requests] == ["token"] * 2


def test_a_user_who_may_list_no_nodes_sees_no_copies(web):
    web.serve("/v1/nodes", b"", 403)
    assert Ironic(web.url, "token").nodes_of({"a"}) == {}


@pytest.mark.parametrize(("body", "status"), [(b"", 503), (b"<html>", 200), (b"[]", 200)])
def test_an_answer_that_is_not_ironics_is_an_outage(web, body, status):
    web.serve("/v1/nodes", body, status)
    with pytest.raises(IronicUnavailable, match=web.url):
        Ironic(web.url, "token").nodes_of({"a"})


def test_it_needs_nothing_of_ironic():
    imports = "import sys, lostwax_horizon.nodes, lostwax_horizon.status; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", imports], text=True).split()
    assert {"ironic", "lostwax_ironic"}.isdisjoint(modules)
