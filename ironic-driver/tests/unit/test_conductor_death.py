"""A conductor dies at every moment of an instance's life, and another one carries on.

A killed process leaves the world as it is. So one life is lived with a copy of the world taken at
each write to the database, the BMC and the image service, and the heir is let loose on each copy.
"""

import copy
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest import mock

import pytest
from ironic import objects
from ironic.common import states
from ironic.conductor import task_manager
from ironic.db import api as db_api
from ironic.db.sqlalchemy.api import Connection

from lostwax_ironic.client import Image

COLUMNS = (
    *("provision_state", "target_provision_state", "target_power_state", "reservation"),
    *("driver_internal_info", "instance_info", "properties", "deploy_step", "last_error"),
    *("conductor_affinity", "power_state"),
)
DEAD = "the-dead-conductor"


@dataclass(frozen=True)
class World:
    essence: tuple
    """All that the heir's conduct can depend on: copies that are alike in it are tried once."""
    row: dict = field(compare=False, repr=False)
    deployments: dict = field(compare=False, repr=False)
    machine: tuple = field(compare=False, repr=False)


@dataclass
class Stage:
    conductor: object
    bmc: object
    service: object
    published: object

    def copy(self):
        stored = db_api.get_instance().get_node_by_id(self.conductor.node.id)
        row = {name: copy.deepcopy(stored[name]) for name in COLUMNS}
        system, info = self.bmc.system, row["driver_internal_info"]
        machine = system.power_state, dict(system.boot), self.bmc.cd.image

        essence = (
            *(row["provision_state"], bool(row["target_power_state"]), info.get("lostwax_phase")),
            *(name in info for name in ("lostwax_deployment", "lostwax_wait", "lostwax_in_use")),
            row["provision_state"] == states.DEPLOYWAIT and row["deploy_step"]["step"],
            tuple(state for state in self.service.states if state != "revoked"),
            *(self.bmc.is_on, self.bmc.cd.inserted, system.boot.get("target")),
        )
        return World(essence, row, dict(self.service.deployments), machine)

    def record(self, life):
        worlds = []

        def noting(call):
            def noted(*args, **kwargs):
                result = call(*args, **kwargs) if call else None
                worlds.append(self.copy())
                return result

            return noted

        system, cd, api = self.bmc.system, self.bmc.cd, self.service.api
        with ExitStack() as stack:
            for call in (
                *(system.reset_system, system.set_system_boot_options),
                *(cd.insert_media, cd.eject_media),
                *(api.create_deployment, api.revoke, api.release),
            ):
                stack.callback(setattr, call, "side_effect", call.side_effect)
                call.side_effect = noting(call.side_effect)
            update = noting(Connection.update_node)
            stack.enter_context(mock.patch.object(Connection, "update_node", update))
            life()
        return list(dict.fromkeys(worlds))

    def restore(self, world):
        row = {**world.row, "reservation": world.row["reservation"] and DEAD}
        db_api.get_instance().update_node(self.conductor.node.id, copy.deepcopy(row))
        self.conductor.node.refresh()
        self.service.deployments.clear()
        self.service.deployments.update(world.deployments)
        self.bmc.system.power_state, boot, image = world.machine
        self.bmc.system.boot = dict(boot)
        self.bmc.cd.insert_media(image)
        # The heir has a web root of its own.
        for path in self.published():
            path.unlink()

    def live(self):
        conductor, service = self.conductor, self.service
        service.api.import_image.side_effect = lambda name, *_: Image(name, "importing")
        service.api.image.return_value = Image("disk", "ready")
        for rebuild in (False, True):
            conductor.deploy(rebuild=rebuild)
            conductor.poll()
            service.boot_os()
            conductor.poll()
        service.complete()
        conductor.poll()
        conductor.undeploy()

    def inherit(self, later):
        manager, node = self.conductor.manager, self.conductor.node
        with mock.patch.object(
            Connection, "get_offline_conductors", autospec=True, return_value=[DEAD]
        ):
            manager._check_orphan_nodes(node._context)
        self.conductor.poll()
        for _ in range(2):
            if node.provision_state in (states.DELETING, states.ERROR):
                later(31)
                self.conductor.poll()
        if node.provision_state == states.DEPLOYWAIT:
            self.service.boot_os()
            self.conductor.poll()
        if node.provision_state == states.ACTIVE:
            with task_manager.acquire(node._context, node.uuid) as task:
                manager._do_takeover(task)

    def check(self):
        node, bmc = self.conductor.node, self.bmc
        assert node.reservation is None
        live = [state for state in self.service.states if state != "revoked"]
        if node.provision_state != states.ACTIVE:
            failures = (states.DEPLOYFAIL, states.ERROR, states.CLEANFAIL)
            assert node.provision_state in (states.AVAILABLE, *failures)
            assert bool(node.last_error) == (node.provision_state in failures)
            assert (live, bmc.is_in_use, self.published()) == ([], False, [])
        elif self.conductor.phase == "complete":
            assert (bmc.is_on, bmc.cd.inserted, bmc.override[0]) == (True, False, "Hdd")
        else:
            (media,) = self.published()
            assert (len(live), bmc.is_on, bmc.override[0]) == (1, True, "Cd")
            assert bmc.cd.image.endswith(media.name)


@pytest.mark.parametrize("policy", ["vanish", pytest.param("resident", marks=pytest.mark.full)])
def test_no_node_is_stuck_and_no_key_is_orphaned(conductor, bmc, service, published, later, policy):
    stage = Stage(conductor, bmc, service, published)
    conductor.node.set_instance_info("lostwax_policy", policy)
    worlds = stage.record(stage.live)
    conductor.manager.conductor = objects.Conductor.register(
        conductor.node._context, "heir", ["lostwax"], "", update_existing=True
    )

    outcomes = set()
    for world in worlds:
        stage.restore(world)
        try:
            stage.inherit(later)
            stage.check()
        except Exception as error:
            error.add_note(f"The conductor died in {world}")
            raise
        outcomes.add(conductor.node.provision_state)
    assert outcomes >= {states.ACTIVE, states.DEPLOYFAIL, states.ERROR, states.AVAILABLE}
