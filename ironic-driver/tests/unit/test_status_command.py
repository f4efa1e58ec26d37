"""``openstack lostwax status`` against Ironic's own API, with the conductor's own statuses."""

import io
import json
import threading
import uuid
from importlib.metadata import entry_points
from types import SimpleNamespace
from unittest import mock
from wsgiref import simple_server

import openstack
import pytest
from ironic import objects
from ironic.common import context
from ironic.conductor import rpcapi
from ironic.db import api as db_api
from osc_lib.exceptions import CommandError

from lostwax_client import plugin, watch
from lostwax_ironic.client import Hypervisor

MIB = 2**20
LESSEE = {"HTTP_X_ROLES": "reader", "HTTP_X_PROJECT_ID": "lessee"}
SYSTEM = {"HTTP_X_ROLES": "reader", "HTTP_OPENSTACK_SYSTEM_SCOPE": "all"}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def run(url, *arguments, stderr=None):
    connection = openstack.connect(
        load_yaml_config=False, load_envvars=False, auth_type="none", auth={"endpoint": url}
    )
    api = plugin.make_client(SimpleNamespace(sdk_connection=connection))
    app = SimpleNamespace(
        stdout=io.StringIO(),
        stderr=stderr or io.StringIO(),
        client_manager=SimpleNamespace(lostwax=api),
    )
    command = entry_points(group="openstack.lostwax.v1")["lostwax_status"].load()(app, None)
    code = command.run(command.get_parser("status").parse_args(arguments))
    return SimpleNamespace(code=code, out=app.stdout.getvalue(), err=app.stderr.getvalue())


@pytest.fixture
def status(api_app, copying, service, later):
    """Return a function that runs the command, while a leased node is a quarter copied."""
    node, caller = copying.node, {}
    node.name, node.lessee, node.instance_uuid = "node-0", "lessee", str(uuid.uuid4())
    for filled in (0, 256 * MIB):
        later(128)
        service.change(hypervisor=Hypervisor("os", 0, None, filled, 1024 * MIB))
        copying.poll()

    def app(environ, start_response):
        return api_app(environ | caller, start_response)

    def status(*arguments, who=LESSEE, **options):
        caller.clear()
        caller.update(who)
        return run(f"http://127.0.0.1:{server.server_port}", *arguments, **options)

    with (
        simple_server.make_server("127.0.0.1", 0, app) as server,
        mock.patch.object(rpcapi, "ConductorAPI"),
    ):
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield status
        server.shutdown()
        thread.join()


def watching(status, *steps, arguments=("node-0",), **options):
    """Watch, with each of the command's pauses replaced by a step."""
    steps = list(steps)
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: steps.pop(0)())
    with mock.patch.object(watch, "time", clock):
        done = status("--watch", "--json", *arguments, **options)
    assert steps == []
    return done


def test_a_table_has_units_and_json_has_numbers(status, copying):
    table = status().out
    for text in ("node-0", "active", "copying", "25.0%", " MiB/s", "0:06:", "vanish", "config"):
        assert text in table
    assert "background_copy=true (config)" in status("--long").out
    assert status("-f", "value", "-c", "Percent", "-c", "Total").out == f"25.0 {1024 * MIB}\n"

    (row,) = json.loads(status("--json", copying.node.instance_uuid).out)
    assert [row] == json.loads(status("-f", "json", copying.node.uuid).out)
    assert (row["Percent"], row["Stale"], row["Last Error"]) == (25, False, None)
    assert row["Settings"]["policy"] == {"value": "vanish", "source": "config", "fixed": False}


def test_a_fence_shows_its_state_and_its_drops(status, copying):
    node, drops = copying.node, {"destination": 40, "inbound": 2, "vlan": 0}
    fence = {"epoch": 3, "addresses": [], "peers": 1, "networks": [], "drops": drops, "guards": {}}
    assert json.loads(status("--json").out)[0]["Fence"] is None
    for changes, shown in [
        ({"epoch_in_force": 2}, "changing, 1 peer "),
        ({"epoch_in_force": 3}, "in force, 1 peer "),
        ({"epoch_in_force": 3, "closed": True}, "failed closed"),
    ]:
        published = node.properties["lostwax_status"] | {"fence": fence | changes}
        node.properties = {"lostwax_status": published}
        node.save()
        assert shown in status().out
    (row,) = json.loads(status("--json").out)
    assert (row["Drops"], row["Drops by Cause"]) == (42, drops)


def test_a_quota_of_tables_shows(status, copying):
    assert json.loads(status("--json").out)[0]["Tables Quota"] is None
    settings = {"tables_quota_mb": {"value": 1536, "source": "flavor", "fixed": True}}
    published = copying.node.properties["lostwax_status"] | {"settings": settings}
    copying.node.properties = {"lostwax_status": published}
    copying.node.save()
    assert "1.5 GiB" in status().out
    assert json.loads(status("--json").out)[0]["Tables Quota"] == 1536 * MIB


def test_every_page_is_read_and_other_drivers_are_left_out(status, configure):
    configure("api", max_limit=1)
    others = [
        objects.Node(context.get_admin_context(), name=name, driver=driver)
        for name, driver in [("stock", "redfish"), ("idle", "lostwax")]
    ]
    try:
        for other in others:
            other.create()
        listed = status("-f", "value", "-c", "Node", "--sort-column", "Percent", who=SYSTEM)
        assert listed.out.split() == ["node-0", "idle"]
    finally:
        for other in others:
            db_api.get_instance().destroy_node(other.id)


def test_errors_name_the_cause(status, web):
    for name in ("nod-0", "detail", "..", "a/b\x1b", str(uuid.uuid4())):
        with pytest.raises(CommandError, match=r"^No node or instance '[ -~]+' is visible to you"):
            status(name)
    with pytest.raises(CommandError, match="you need the reader role"):
        status(who={"HTTP_X_ROLES": "none", "HTTP_X_PROJECT_ID": "lessee"})
    with pytest.raises(CommandError, match="need --watch"):
        status("--timeout", "5")
    with pytest.raises(CommandError, match="check your OS_"):
        run(web.url)


def test_a_nodes_text_stays_text(status, copying):
    node, attack = copying.node, "\x1b]0;x\x07\x9b2J\r\n\u202e[red]"
    forged = node.properties["lostwax_status"] | {"state": "failed", "stall": attack}
    node.properties, node.last_error = {"lostwax_status": forged}, attack
    node.save()
    for arguments in (["--long"], ["--long", "-f", "value"], ["--watch"]):
        done = status(*arguments, who=SYSTEM)
        assert r"\x1b]0;x\x07\x9b2J\r\n\u202e[red]" in done.out
        assert (done.out + done.err).replace("\n", "").isprintable()

    node.properties = {"lostwax_status": forged | {"percent": attack}}
    node.save()
    assert "unreadable" in status().out


def test_a_watch_ends_when_the_hypervisor_has_left(status, copying, service):
    def complete():
        service.complete()
        copying.poll()

    def leave():
        service.change(state="revoked", hypervisor=Hypervisor("left", 0, None, MIB, MIB))
        copying.poll()

    done = watching(status, lambda: None, complete, leave, arguments=())
    assert (done.code, json.loads(done.out)[0]["Hypervisor"]) == (0, "left")
    first, *rest = done.err.splitlines()
    assert first.startswith("node-0: copying, 25.0%, ")
    assert rest == ["node-0: leaving, 100.0%", "node-0: done, 100.0%"]


@pytest.mark.parametrize(
    ("change", "code", "reason"),
    [
        ({"error": "panic"}, 1, "the operator can see why"),
        ({"background_copy": False}, 3, "its background copy is off"),
    ],
)
def test_a_watch_ends_on_trouble(status, copying, service, change, code, reason):
    done = watching(status, lambda: (service.change(**change), copying.poll()))
    assert (done.code, reason in done.err) == (code, True)


def test_a_watch_ends_on_a_stale_or_undeployed_node(status, copying, later):
    done = watching(status, lambda: later(200))
    assert (done.code, json.loads(done.out)[0]["Stale"]) == (3, True)
    assert "copying (stale)" in done.err

    copying.poll()
    done = watching(status, copying.undeploy, arguments=(), who=SYSTEM)
    assert (done.code, "nothing is being deployed" in done.err) == (3, True)
    assert watching(status, arguments=(), who=SYSTEM).code == 0


def test_a_terminal_gets_a_bar_until_the_time_out(status, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    done = status("--watch", "--timeout", "0.01", stderr=Terminal())
    assert (done.code, "━" in done.err, "ETA 0:06:" in done.err) == (4, True, True)
