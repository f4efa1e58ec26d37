"""Bases with a slot each, which share a pool, and an instance on the first."""

import runpy
import time
import uuid
from pathlib import Path
from unittest import mock

import pytest
import requests
import tenacity
from ironic import objects
from ironic.common import driver_factory, states
from ironic.conductor import utils as manager_utils
from ironic.db import api as db_api

from lostwax_ironic import client

transfer = runpy.run_path(str(Path(__file__).parents[2] / "transfer/conftest.py"))
ADMIN, _node_table = transfer["ADMIN"], transfer["_node_table"]


class Slot(transfer["Machine"]):
    """A node and its base. ``changes`` has the body of every request that was not a GET."""

    def __init__(self, number, base, model):
        self.base, self.changes, self.url = base, [], f"https://base-{number}.test"
        self.own_mac = base.mac = base.permanent_mac = f"52:54:00:4e:00:{number:02x}"
        node = objects.Node(
            ADMIN,
            uuid=str(uuid.uuid4()),
            name=f"slot-{number}",
            driver="lostwax-board",
            provision_state=states.AVAILABLE,
            power_state=states.POWER_OFF,
            resource_class="board",
            properties={"lostwax_pool": base.pool},
            driver_info={**model.driver_info, "redfish_address": self.url},
        )
        driver_factory.check_and_update_node_interfaces(node)
        node.create()
        self.uuid, self.id = node.uuid, node.id
        self.add_port(self.own_mac)

    @property
    def port(self):
        return objects.Port.list_by_node_id(ADMIN, self.id)[0]

    @property
    def mac(self):
        """The address on which the base and Ironic must agree."""
        assert self.base.mac == self.port.address
        return self.base.mac

    @property
    def journal(self):
        return self.node.driver_internal_info.get("lostwax_journal", {})

    @property
    def stage(self):
        return self.journal.get("stage")


class Rack(transfer["Rack"]):
    """``on_change(slot, send)`` stands between the conductor and every change to a base."""

    def __init__(self, manager, base, model, later):
        self._first, self._model, self._later = base, model, later
        self.on_change = lambda _slot, send: send()
        super().__init__(manager, transfer["Images"](), type(base), media=None)

    def add(self, pool=None):
        base = self._make_bmc()
        if pool:
            base.pool = pool
        else:
            base.join(self._first)
        self.machines.append(Slot(len(self.machines) + 1, base, self._model))
        return self.machines[-1]

    @property
    def volumes(self):
        return [id_ for id_, each in self._first.volumes.items() if "erasing" not in each]

    def send(self, request, **_):
        slot = next(each for each in self.machines if request.url.startswith(each.url))
        if request.method == "GET":
            return slot.base.send(request)
        slot.changes.append(request.body)
        answer = self.on_change(slot, lambda: slot.base.send(request))
        assert sum(each.base.is_on for each in self.machines) <= 1
        return answer

    def deploy(self):
        image = {"image_source": "http://images.test/disk", "image_checksum": "ab" * 32}
        info = {**image, "image_type": "whole-disk", "project_id": "tenant"}
        self.a.set(instance_info=info, instance_uuid=self.instance, lessee="tenant")
        self.call("do_node_deploy", self.a)
        (deployment,) = self.images.live()
        self.images.run(deployment.id)
        self.a.base.volume["config"] = None
        # The wait for the boot, and the end of the copy.
        for module in ("streaming", "finishing"):
            for periodic, args, _ in self._periodics:
                if periodic.__module__.endswith(module):
                    periodic(*args)
        assert self.a.state == states.ACTIVE, self.a.node.last_error
        self.volume = self.a.base.attached
        self.a.changes.clear()

    def request(self, source=None, **args):
        """Ask for a cold migration, of which nothing has happened when this returns."""
        steps = [{"interface": "deploy", "step": "lostwax_migrate", "args": {"cold": True, **args}}]
        self.call("do_node_service", source or self.a, steps, True)

    def advance(self, slot):
        """Let only this node's conductor look."""
        mapped = {"_mapped_to_this_conductor": lambda node, *_: node == slot.uuid}
        with mock.patch.multiple(self.manager, **mapped):
            self.poll(1)

    def settle(self):
        """Poll until every journal is closed, and skip the pauses between attempts."""
        for _ in range(10):
            journals = [each.journal for each in self.machines]
            if not any(journals):
                return
            self._later(max(0, *(each.get("retry_at", 0) - time.time() for each in journals)))
            self.poll(1)

    def assert_on(self, holder, outcome=None):
        assert (self.volumes, holder.mac) == ([self.volume], self.a.own_mac)
        assert (holder.node.lessee, holder.node.power_state) == ("tenant", states.POWER_ON)
        assert outcome is None or holder.shown["state"] == outcome, holder.shown
        self._assert_only(holder)

    def assert_gone(self):
        assert (self.volumes, self.images.live()) == ([], [])
        self._assert_only(None)

    def _assert_only(self, holder):
        full = (states.ACTIVE, self.instance, self.volume, True)
        empty = (states.AVAILABLE, None, None, False)
        for each in self.machines:
            node = each.node
            has = node.provision_state, node.instance_uuid, each.base.attached, each.base.is_on
            assert has == (full if each is holder else empty), node.last_error
        assert {each.mac for each in self.machines} == {each.own_mac for each in self.machines}
        self._assert_at_rest()


@pytest.fixture
def vacant(conductor, node, base, later):
    """While the driver sleeps, the clock jumps and the other nodes' conductors work."""
    node.maintenance = True
    node.save()
    rack = Rack(conductor.manager, base, node, later)
    client.connect.return_value, requests.Session.get_adapter.return_value = rack.images, rack

    def sleep(_):
        later(60)
        rack.poll(1)

    clock = mock.Mock(spec=time, sleep=sleep, monotonic=time.time)
    with (
        mock.patch.object(tenacity, "time", clock),
        mock.patch.object(tenacity.nap, "time", clock),
        # It sleeps for a second before its first look.
        mock.patch.object(manager_utils, "node_wait_for_power_state", autospec=True),
    ):
        yield rack
    for each in rack.machines:
        db_api.get_instance().destroy_node(each.id)


@pytest.fixture
def rack(vacant):
    vacant.deploy()
    return vacant


@pytest.fixture
def sent(rack):
    """The source has detached the volume, and the destination has not heard of it."""
    rack.request()
    for slot in (rack.a, rack.b, rack.a):
        rack.advance(slot)
    assert (rack.a.stage, rack.a.base.attached, rack.b.changes) == ("sent", None, [])
    return rack
