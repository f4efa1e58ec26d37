"""A rack of like nodes, each with its own BMC, and an image service that knows of transfers."""

import uuid
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import sqlalchemy
import sushy
from ironic import objects
from ironic.common import context, driver_factory, exception, states
from ironic.db import api as db_api
from ironic.db.sqlalchemy import models
from ironic.db.sqlalchemy.api import Connection
from oslo_db.sqlalchemy import enginefacade
from oslo_utils import timeutils

from lostwax_ironic import client, iso
from lostwax_ironic.errors import Conflict, NotFound, ServiceUnreachable
from lostwax_ironic.resources import Checkpoint, Fence, Transfer
from lostwax_ironic.transfer import errand

ADMIN = context.get_admin_context()
OPERATOR = context.RequestContext(overwrite=False, roles=["admin", "member"], system_scope="all")
FIGURES = dict.fromkeys(("memory_bytes", "disk_bytes", "remaining_bytes"), 100) | {"paused_ms": 80}


class NodeTable:
    """Ironic's table of nodes and its constraints, without the ORM, which takes most of the time.

    That asks for tags and traits at every read and twice at every write. These nodes have none.
    """

    def __init__(self, connection):
        self._connection, table = connection, models.Node.__table__
        key = sqlalchemy.bindparam("key")
        is_it = (table.c.id == key) | (table.c.uuid == key)
        self._select, self._update = table.select().where(is_it), table.update().where(is_it)

    def read(self, key):
        with self._connection.begin():
            return self._row(key)

    def write(self, key, values):
        if "provision_state" in values:
            values = {**values, "provision_updated_at": timeutils.utcnow()}
        with self._connection.begin():
            self._connection.execute(self._update, {**values, "key": key})
            return self._row(key)

    def touch(self, key):
        self.write(key, {"provision_updated_at": timeutils.utcnow()})

    def reserve(self, host, key):
        if holder := self.read(key)["reservation"]:
            raise exception.NodeLocked(node=key, host=holder)
        return self.write(key, {"reservation": host})

    def release(self, _host, key):
        self.write(key, {"reservation": None})

    def _row(self, key):
        row = self._connection.execute(self._select, {"key": key}).first()
        if row is None:
            raise exception.NodeNotFound(node=key)
        return {**row._asdict(), "tags": [], "traits": []}


class Machine:
    """A node, and a BMC whose NICs take new addresses."""

    def __init__(self, number, bmc):
        self.bmc, self.is_mac_fixed = bmc, False
        self.offs = self.looks = 0
        self.own_mac = f"52:54:00:00:{number:02x}:02"
        self.macs = {"/nics/1": self.own_mac}
        bmc.system._conn = SimpleNamespace(get=self._get, patch=self._patch)
        bmc.system.ethernet_interfaces.get_members = lambda: [
            SimpleNamespace(path=path, mac_address=mac.upper()) for path, mac in self.macs.items()
        ]
        bmc.system.reset_system.side_effect = self._reset
        self._node = objects.Node(
            ADMIN,
            uuid=str(uuid.uuid4()),
            name=f"node-{number}",
            driver="lostwax",
            provision_state=states.AVAILABLE,
            power_state=states.POWER_OFF,
            resource_class="metal",
            driver_info={"redfish_address": "http://bmc.test", "redfish_system_id": f"/{number}"},
        )
        driver_factory.check_and_update_node_interfaces(self._node)
        self._node.create()
        self.uuid, self.id = self._node.uuid, self._node.id
        for last in (1, 2):
            self.add_port(f"52:54:00:00:{number:02x}:0{last}", pxe_enabled=last == 1)

    @property
    def node(self):
        return objects.Node.get_by_uuid(ADMIN, self.uuid)

    @property
    def state(self):
        return self.node.provision_state

    @property
    def shown(self):
        return self.node.properties["lostwax_transfer"]

    @property
    def port(self):
        return objects.Port.list_by_node_id(ADMIN, self.id, sort_key="id")[1]

    @property
    def mac(self):
        """The tenant NIC's address, on which the BMC and Ironic must agree."""
        assert self.macs["/nics/1"] == self.port.address
        return self.port.address

    def add_port(self, address, pxe_enabled=False):
        link = {"switch_id": "00:00:5e:00:53:01", "port_id": address}
        fields = {"pxe_enabled": pxe_enabled, "local_link_connection": link}
        objects.Port(ADMIN, node_id=self.id, address=address, **fields).create()

    def set(self, **fields):
        db_api.get_instance().update_node(self.id, fields)

    def look(self):
        self.looks += 1
        return self.bmc.system

    def lose_power(self):
        self.bmc.system.power_state = sushy.PowerState.OFF

    def _reset(self, value):
        if value in (sushy.ResetType.FORCE_OFF, sushy.ResetType.GRACEFUL_SHUTDOWN):
            self.offs += 1
            self.lose_power()
        else:
            self.bmc.system.power_state = sushy.PowerState.ON

    def _get(self, path):
        body = {"MACAddress": self.macs[path]}
        return SimpleNamespace(headers={"ETag": self.macs[path]}, json=lambda: body)

    def _patch(self, path, data, etag):
        if self.is_mac_fixed or etag != self.macs[path]:
            answer = SimpleNamespace(status_code=400, json=dict)
            raise sushy.exceptions.BadRequestError("PATCH", path, answer)
        self.macs[path] = data["MACAddress"]


class Images:
    """Stands in for the client. Tests play the hypervisors, with ``report`` and ``commit``."""

    def __init__(self):
        self.deployments, self.all, self.saved, self.images = {}, {}, {}, set()
        self.requests, self.is_down, self.rules = [], False, {}

    def __getattribute__(self, name):
        if hasattr(client.Client, name) and not name.startswith("_") and self.is_down:
            raise ServiceUnreachable(url="http://images.test", reason="Connection refused")
        return super().__getattribute__(name)

    @property
    def latest(self):
        return list(self.all.values())[-1]

    def live(self):
        return [each for each in self.deployments.values() if each.state != "revoked"]

    def change(self, id_, **fields):
        self.deployments[id_] = replace(self.deployment(id_), **fields)

    def run(self, id_):
        report = client.Hypervisor("resident")
        self.change(id_, state="complete", completed=True, hypervisor=report)

    def report(self, step, **fields):
        fields = {"state": "running", "seconds_since_heard": 0, **fields}
        self._amend(self.latest, progress={"step": step, **FIGURES}, **fields)

    def commit(self, step="resumed"):
        transfer, request = self.latest, self.requests[-1]
        assert transfer.is_open
        self.report(step, state="committed", seconds_since_heard=None)
        if transfer.destination:
            self.change(transfer.destination, state="complete", completed=True, policy="resident")
            if transfer.source:
                self.revoke(transfer.source)
        elif request["kind"] == "checkpoint":
            more = {"owner": "tenant", "fenced": transfer.source in self.rules}
            self.saved[transfer.name] = Checkpoint(transfer.name, transfer.source, **more)
        else:
            self.images.add(transfer.name)

    def end(self, state, error=None):
        self._end(self.latest, state, error)

    def _end(self, transfer, state, error=None):
        self._amend(transfer, state=state, error=error)
        if transfer.destination in self.deployments:
            self.revoke(transfer.destination)

    def _amend(self, transfer, **fields):
        self.all[transfer.id] = replace(transfer, **fields)

    def _add(self, node, **fields):
        id_ = uuid.uuid4().hex
        self.deployments[id_] = client.Deployment(id_, "new", node=node, **fields)
        return id_

    def create_transfer(self, request):
        if any(each.is_open and each.source == request.get("source") for each in self.all.values()):
            raise Conflict(action="start it", reason="another is open")
        id_, source, destination = uuid.uuid4().hex, request.get("source"), None
        if "node" in request:
            made = self._add(request["node"], transfer=id_, creator=request["creator"])
            is_carrier = request["kind"] == "snapshot"
            source, destination = (made, None) if is_carrier else (source, made)
        if source:
            self.change(source, transfer=id_)
        if destination and source in self.rules:
            self.set_fence(destination, self.rules[source])
        name = request.get("name") or request.get("checkpoint")
        self.requests.append(request)
        self.all[id_] = Transfer(id_, "waiting", source, destination, name, request["creator"])
        return self.all[id_]

    def transfer(self, id_):
        return self.all[id_]

    def transfers(self, *, skip_damaged=False):
        return list(self.all.values())

    def cancel_transfer(self, id_):
        if self.all[id_].is_open:
            self._end(self.all[id_], "cancelled")
        return self.all[id_]

    def delete_transfer(self, id_):
        del self.all[id_]

    def checkpoints(self, *, skip_damaged=False):
        return list(self.saved.values())

    def delete_checkpoint(self, name):
        if self.saved.pop(name, None) is None:
            raise NotFound(action="delete the checkpoint", reason=f"there is no {name}")

    def import_image(self, name, *_):
        self.images.add(name)
        return self.image(name)

    def image(self, name):
        return client.Image(name, "ready") if name in self.images else None

    def delete_image(self, name):
        self.images.remove(name)

    def create_deployment(self, **request):
        self.requests.append(request)
        id_ = self._add(request["node"], policy=request["policy"]["policy"])
        if request["fence"]:
            self.set_fence(id_, request["fence"])
        return self.credentials(id_)

    def set_fence(self, id_, rules):
        old = self.deployment(id_).fence or Fence(0)
        shown = {name: rules[name] for name in ("addresses", "networks", "vlans")}
        epoch = old.epoch + (rules != self.rules.get(id_))
        self.change(id_, fence=replace(old, epoch=epoch, peer_count=len(rules["peers"]), **shown))
        self.rules[id_] = rules
        return self.deployment(id_)

    def credentials(self, id_):
        return client.Credentials(id_, "5e" * 32)

    def deployment(self, id_):
        if id_ not in self.deployments:
            raise NotFound(action="show the deployment", reason="there is none")
        return self.deployments[id_]

    def deployments_of(self, node):
        return [each for each in self.deployments.values() if each.node == node]

    def live_deployments(self):
        return self.live()

    def adjust(self, id_, policy):
        self.change(id_, policy=policy.get("policy", self.deployment(id_).policy))

    def release(self, id_):
        self.change(id_, state="revoked", released=True)

    def revoke(self, id_):
        self.change(id_, state="revoked")

    def delete(self, id_):
        del self.deployments[self.deployment(id_).id]


class Rack:
    """``a`` gets the instance, and ``b`` is available."""

    def __init__(self, manager, images, make_bmc, media):
        self.manager, self.images, self.media = manager, images, media
        self.machines, self._make_bmc = [], make_bmc
        self.instance = str(uuid.uuid4())
        self.a, self.b = self.add(), self.add()
        manager._collect_periodic_tasks(ADMIN)
        ours = manager._periodic_task_callables
        self._periodics = [each for each in ours if each[0].__module__.startswith("lostwax")]

    def add(self):
        self.machines.append(Machine(len(self.machines) + 1, self._make_bmc()))
        return self.machines[-1]

    def call(self, method, machine, *args, caller=OPERATOR, **kwargs):
        after_rpc = context.RequestContext.from_dict(caller.to_dict(), overwrite=False)
        getattr(self.manager, method)(after_rpc, machine.uuid, *args, **kwargs)

    def deploy(self, machine=None, policy="resident", is_whole=True, **more):
        machine = machine or self.a
        image = {"image_source": "http://images.test/disk", "image_checksum": "ab" * 32}
        info = {**image, "image_type": "whole-disk", "project_id": "tenant", **more}
        instance = self.instance if machine is self.a else str(uuid.uuid4())
        info |= {"lostwax_policy": policy} if policy else {}
        machine.set(instance_info=info, instance_uuid=instance)
        machine.set(lessee=machine.node.lessee or "tenant")
        self.call("do_node_deploy", machine)
        id_ = self.images.live()[-1].id
        self.images.change(id_, state="streaming", hypervisor=client.Hypervisor("os"))
        if is_whole:
            self.images.run(id_)
        ours = driver_factory.get_interface(
            driver_factory.get_hardware_type("lostwax"), "deploy", "lostwax"
        )
        for periodic in (ours._poll_waiting, ours._poll_copying, ours._poll_resident):
            periodic(self.manager, ADMIN)
        assert machine.state == states.ACTIVE, machine.node.last_error
        machine.offs = 0

    def ask(self, step="migrate", machine=None, caller=OPERATOR, **args):
        steps = [{"interface": "deploy", "step": f"lostwax_{step}", "args": args}]
        self.call("do_node_service", machine or self.a, steps, True, caller=caller)
        self.poll()

    def abort(self, machine=None):
        self.call("do_provisioning_action", machine or self.a, "abort")
        self.poll()

    def poll(self, rounds=3, everything=False):
        for _ in range(rounds):
            for periodic, args, _ in self._periodics:
                if everything or "transfer" in periodic.__module__:
                    periodic(*args)

    def assert_moved(self, old=None, new=None):
        old, new = old or self.a, new or self.b
        assert (old.state, new.state) == (states.AVAILABLE, states.ACTIVE), new.node.last_error
        assert (old.node.instance_uuid, new.node.instance_uuid) == (None, self.instance)
        assert (old.shown["state"], new.shown["state"]) == ("done", "done")
        assert (old.node.lessee, new.node.lessee) == (None, "tenant")
        assert (old.mac, new.mac) == (self.b.own_mac, self.a.own_mac)
        assert new.bmc.is_on
        assert not old.bmc.is_in_use
        assert [each.node for each in self.images.live()] == [new.uuid]
        self._assert_at_rest()

    def assert_stayed(self, state, offs=0):
        a, b = self.a, self.b
        assert (a.state, b.state) == (states.ACTIVE, states.AVAILABLE), a.node.last_error
        assert (a.node.instance_uuid, b.node.instance_uuid) == (self.instance, None)
        assert state is None or a.shown["state"] == state, a.shown
        assert (a.mac, b.mac) == (a.own_mac, b.own_mac)
        assert (a.bmc.is_on, a.offs) == (True, offs)
        assert not b.bmc.is_in_use
        assert {each.node for each in self.images.deployments.values()} <= {a.uuid}
        assert not any(each.is_open for each in self.images.all.values())
        self._assert_at_rest()

    def _assert_at_rest(self):
        for node in (self.a.node, self.b.node):
            assert "lostwax_journal" not in node.driver_internal_info
            assert not any([node.maintenance, node.protected, node.reservation])
            assert not any([node.service_step, node.deploy_step, node.target_provision_state])


@pytest.fixture(autouse=True)
def _node_table(_ironic):
    with enginefacade.writer.get_engine().connect() as connection:
        table = NodeTable(connection)
        with mock.patch.multiple(
            Connection,
            get_node_by_id=table.read,
            get_node_by_uuid=table.read,
            _do_update_node=table.write,
            touch_node_provisioning=table.touch,
            reserve_node=table.reserve,
            release_node=table.release,
        ):
            yield


@pytest.fixture
def rack(conductor, node, bmc):
    node.maintenance = True
    node.save()
    images, media, root, unused = Images(), [], bmc.system.root, [bmc]

    def build(_hypervisor, settings):
        media.append(settings)
        return b"an ISO"

    def make_bmc():
        made = unused.pop() if unused else type(bmc)()
        made.system.root = root
        return made

    client.connect.return_value = images
    rack = Rack(conductor.manager, images, make_bmc, media)
    root.get_system.side_effect = lambda path: rack.machines[int(path[1:]) - 1].look()
    with mock.patch.object(iso, "build", autospec=True, side_effect=build):
        yield rack
    errand._silent_since.clear()
    for machine in rack.machines:
        db_api.get_instance().destroy_node(machine.id)


@pytest.fixture
def resident(rack):
    rack.deploy()
    return rack


@pytest.fixture
def moving(resident):
    """A rack in the middle of a live migration."""
    resident.ask(destination=resident.b.uuid)
    assert resident.b.bmc.is_on, resident.a.shown
    resident.images.report("memory")
    resident.poll(1)
    return resident
