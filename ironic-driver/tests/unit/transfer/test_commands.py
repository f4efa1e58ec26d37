"""The operator's commands, against Ironic's own API and conductor."""

import io
import json
import threading
from importlib.metadata import entry_points
from types import SimpleNamespace
from unittest import mock
from wsgiref import simple_server

import openstack
import pytest
from ironic.common import rpc, states
from ironic.conductor import rpcapi
from ironic.conf import CONF
from osc_lib.exceptions import CommandError

from lostwax_client import operations, patience, plugin
from lostwax_nova.nodes import COLD

ADMIN = {"HTTP_X_ROLES": "admin,member,reader", "HTTP_OPENSTACK_SYSTEM_SCOPE": "all"}


class Quiet(simple_server.WSGIRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def run(api_app, resident):
    """Return a function that runs a command. In its pauses the hypervisors do ``meanwhile``."""
    rack, caller = resident, {}

    def succeed():
        if rack.images.all and rack.images.latest.is_open:
            is_dry = rack.images.requests[-1].get("dry_run")
            rack.images.end("fit") if is_dry else rack.images.commit()

    def run(name, *arguments, meanwhile=succeed, who=ADMIN):
        pauses = iter(range(20))

        def sleep(_):
            next(pauses)
            rack.poll(2)
            meanwhile()

        caller.clear()
        caller.update(who)
        app = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO(), client_manager=clients)
        command = entry_points(group="openstack.lostwax.v1")[f"lostwax_{name}"].load()(app, None)
        with mock.patch.object(patience, "time", SimpleNamespace(monotonic=lambda: 0, sleep=sleep)):
            code = command.run(command.get_parser(name).parse_args(arguments))
        return SimpleNamespace(code=code, out=app.stdout.getvalue(), err=app.stderr.getvalue())

    def app(environ, start_response):
        return api_app(environ | caller, start_response)

    with (
        simple_server.make_server("127.0.0.1", 0, app, handler_class=Quiet) as server,
        mock.patch.object(rpc, "GLOBAL_MANAGER", rack.manager),
        without_hash_ring(),
    ):
        endpoint = {"endpoint": f"http://127.0.0.1:{server.server_port}"}
        connection = openstack.connect(
            load_yaml_config=False, load_envvars=False, auth_type="none", auth=endpoint
        )
        api = plugin.make_client(SimpleNamespace(sdk_connection=connection))
        clients = SimpleNamespace(lostwax=api)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield run
        server.shutdown()
        thread.join()


def without_hash_ring():
    """Send every call to the conductor in this process."""
    routes = ("get_conductor_for", "get_topic_for", "get_topic_for_driver")
    topic = f"{rpc.MANAGER_TOPIC}.{CONF.host}"
    return mock.patch.multiple(rpcapi.ConductorAPI, **dict.fromkeys(routes, lambda *_: topic))


def test_migrate_waits_and_shows_the_figures(run, resident):
    assert json.loads(run("migrate", "node-1", "--dry-run", "--json").out)["State"] == "fit"
    done = run("migrate", resident.instance, "--to", "node-2", "--wait", "--json")
    shown = json.loads(done.out)
    assert (done.code, shown["State"], shown["Pause"]) == (0, "done", 80)
    assert shown["Destination"] == resident.b.uuid
    assert "node-1: migration preparing\n" in done.err
    resident.assert_moved()


def test_a_refusal_is_an_error_even_without_wait(run):
    refused = run("migrate", "node-1", "--to", "node-1")
    assert refused.code == 1
    assert "node-1: The destination node-1 is" in refused.err
    with pytest.raises(CommandError, match="node-2 is available, but must be active"):
        run("migrate", "node-2")


def test_status_shows_a_transfer_and_cancel_ends_it(run, resident):
    assert run("migrate", "node-1").code == 0
    resident.poll()
    resident.images.report("memory")
    resident.poll(1)
    table = run("status").out
    assert "| migration copying, memory, 50.0%" in table
    assert "| incoming migration copying" in table
    with pytest.raises(CommandError, match="has a migration already"):
        run("migrate", "node-1")
    assert run("migrate", "--cancel", "node-2", meanwhile=lambda: None).code == 0
    resident.assert_stayed("cancelled")


def test_ctrl_c_ends_only_the_wait(run, resident):
    with pytest.raises(KeyboardInterrupt):
        run("migrate", "node-1", "--wait", meanwhile=mock.Mock(side_effect=KeyboardInterrupt))
    resident.poll()
    assert resident.images.latest.is_open
    resident.images.commit()
    late = run("migrate", "--cancel", "node-1")
    assert (late.code, "too late" in late.err) == (1, True)


def test_novas_instance_goes_through_nova(run, resident):
    a = resident.a
    a.set(instance_info={**a.node.instance_info, "nova_host_id": "compute"})

    def ask_nova(_self, method, path, **options):
        if method == "POST":
            assert path == f"/servers/{resident.instance}/action"
            assert "os-migrateLive" in options["json"]
            resident.ask(destination=a.node.driver_info["lostwax_migration_target"], nova=True)
        status = "running" if a.node.instance_uuid else "completed"
        migrations = [{"id": 2, "status": status}, {"id": 1, "status": "error"}]
        return SimpleNamespace(json=lambda: {"migrations": migrations})

    with mock.patch.object(operations.Operations, "_ask_nova", ask_nova):
        assert run("migrate", "node-1", "--to", "node-2", "--wait").code == 0
    resident.assert_moved()


@pytest.fixture
def novas(resident):
    """The node of an instance that Nova owns, and whose hypervisor has left."""
    a = resident.a
    a.set(instance_info={**a.node.instance_info, "nova_host_id": "c", "lostwax_policy": "vanish"})
    resident.poll(2, everything=True)
    return a


@pytest.mark.parametrize("command", [("migrate", "--wait"), ("drain",)])
def test_novas_instance_goes_through_nova_when_cold(run, resident, novas, command):
    def ask_nova(_self, method, _path, global_request_id=None, **_):
        if method == "POST":
            assert novas.node.driver_info[COLD] == global_request_id
            resident.ask(cold=True, nova=True)
        status = "running" if novas.node.instance_uuid else "completed"
        return SimpleNamespace(json=lambda: {"migrations": [{"id": 1, "status": status}]})

    def send_and_boot():
        if resident.images.latest.is_open:
            resident.images.commit()
        for each in resident.images.deployments_of(resident.b.uuid):
            resident.images.run(each.id)

    with mock.patch.object(operations.Operations, "_ask_nova", ask_nova):
        assert run(*command, "node-1", "--cold", meanwhile=send_and_boot).code == 0
    resident.poll()
    resident.assert_moved()


def test_a_refusal_by_nova_leaves_no_mark(run, novas):
    before, refusal = novas.node.driver_info, CommandError("Nova refused")
    with (
        mock.patch.object(operations.Operations, "_ask_nova", autospec=True, side_effect=refusal),
        pytest.raises(CommandError, match="Nova refused"),
    ):
        run("migrate", "node-1", "--cold", "--to", "node-2")
    assert novas.node.driver_info == before


def test_a_checkpoint_is_listed_restored_onto_an_available_node_and_deleted(run, resident):
    assert run("checkpoint_create", "node-1", "monday", "--wait").code == 0
    (row,) = json.loads(run("checkpoint_list", "--json").out)
    assert (row["Name"], row["Owner"]) == ("monday", "tenant")

    resident.call("do_node_tear_down", resident.a)
    assert run("restore", "node-2", "monday", "--wait").code == 0
    assert (resident.b.state, resident.b.bmc.is_on) == (states.ACTIVE, True)
    assert run("snapshot", "node-2", "golden", "--wait").code == 0
    assert resident.images.requests[-1]["owner"] == "tenant"

    run("checkpoint_delete", "monday")
    with pytest.raises(CommandError, match="there is no monday"):
        run("checkpoint_delete", "monday")


def test_an_owner_cannot_see_checkpoints(run):
    owner = {"HTTP_X_ROLES": "admin,member,reader", "HTTP_X_PROJECT_ID": "owner"}
    with pytest.raises(CommandError):
        run("checkpoint_list", who=owner)
    assert run("checkpoint_list").code == 0


def test_a_drain_goes_on_where_it_stopped_and_moves_nobody_onto_a_waiting_node(run, resident):
    rack, third = resident, resident.add()
    rack.deploy(third)
    cleaned, provision = [], operations.Operations.provision

    def without_agent(self, node, target, **more):
        if target == "clean":
            cleaned.append((node.name, *more["clean_steps"][0]["args"]["settings"]))
        else:
            provision(self, node, target, **more)

    def fail_the_second():
        if rack.images.all and rack.images.latest.is_open:
            is_first = len(rack.images.all) == 1
            rack.images.commit() if is_first else rack.images.end("failed", "the link broke")

    arguments = ("node-1", "node-2", "node-3", "--firmware", "bios=http://f.test/bios")
    with mock.patch.object(operations.Operations, "provision", without_agent):
        stopped = run("drain", *arguments, meanwhile=fail_the_second)
        assert (stopped.code, "node-3: the link broke." in stopped.err) == (1, True)
        assert (third.state, third.node.retired) == (states.ACTIVE, True)
        assert run("drain", *arguments).code == 0

    bios = {"component": "bios", "url": "http://f.test/bios"}
    assert cleaned == [(f"node-{number}", bios) for number in (2, 1, 3)]
    targets = [each["node"] for each in rack.images.requests if each.get("kind") == "migration"]
    assert targets == [rack.b.uuid, rack.a.uuid, rack.a.uuid]
    assert [each.state for each in rack.machines] == ["active", "active", "available"]
    assert not any(each.node.retired or each.node.extra for each in rack.machines)


def test_a_drain_shuts_nothing_down_without_cold(run, resident):
    provision, a = operations.Operations.provision, resident.a

    def lose_hypervisor(self, node, target, **more):
        if target == "provide":
            a.set(instance_info={**a.node.instance_info, "lostwax_policy": "vanish"})
            resident.poll(2, everything=True)
        provision(self, node, target, **more)

    with mock.patch.object(operations.Operations, "provision", lose_hypervisor):
        stopped = run("drain", "node-1", "node-2")
    assert (stopped.code, "use --cold" in stopped.err, a.offs) == (1, True, 0)
