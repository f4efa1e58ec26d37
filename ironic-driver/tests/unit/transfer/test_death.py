"""A conductor dies at every moment of a migration, and another one carries on.

One migration is lived through, with a copy of the world taken before and after each write to the
database. The heir is let loose on each copy that differs in a way that can matter.
"""

import copy
from contextlib import ExitStack
from unittest import mock

from ironic.common import states
from ironic.db import api as db_api
from ironic.db.sqlalchemy.api import Connection

COLUMNS = (
    *("provision_state", "target_provision_state", "power_state", "driver_internal_info"),
    *("instance_info", "properties", "deploy_step", "service_step", "protected", "lessee"),
    *("instance_uuid", "last_error"),
)


def snapshot(rack):
    """Return the essence of the world, and a function that brings it back."""
    db, images, saved, essence = db_api.get_instance(), rack.images, [], []
    for machine in rack.machines:
        stored, system = db.get_node_by_id(machine.id), machine.bmc.system
        row = {name: copy.deepcopy(stored[name]) for name in COLUMNS}
        hardware = system.power_state, dict(system.boot), machine.bmc.cd.image, dict(machine.macs)
        saved.append((machine, row, machine.port, hardware, machine.offs))
        entry = row["driver_internal_info"].get("lostwax_journal", {})
        essence += [row["provision_state"], row["instance_uuid"], entry.get("stage")]
        essence += [machine.bmc.is_on, machine.port.address, *machine.macs.values()]
    deployments, transfers = dict(images.deployments), dict(images.all)

    def bring_back():
        images.deployments, images.all = dict(deployments), dict(transfers)
        for machine, _, port, _, _ in saved:
            machine.set(instance_uuid=None)
            db.update_port(port.id, {"address": f"02:00:00:00:00:{port.id % 256:02x}"})
        for machine, row, port, (power, boot, disc, macs), offs in saved:
            machine.set(**row)
            db.update_port(port.id, {"address": port.address})
            machine.bmc.system.power_state, machine.bmc.system.boot = power, dict(boot)
            machine.bmc.cd.image, machine.bmc.cd.inserted = disc, disc is not None
            machine.macs, machine.offs = dict(macs), offs

    return (*essence, *(each.state for each in transfers.values())), bring_back


def worlds_of(rack, life, snapshot=snapshot, also=()):
    """``also`` has more methods to stop at, each as its owner and its name."""
    worlds = {}

    def watching(write):
        def watched(*args, **kwargs):
            worlds.setdefault(*snapshot(rack))
            return write(*args, **kwargs)

        return watched

    with ExitStack() as stack:
        for owner, name in ((Connection, "update_node"), (Connection, "update_port"), *also):
            stack.enter_context(mock.patch.object(owner, name, watching(getattr(owner, name))))
        life()
    return worlds


def restart(rack, bring_back):
    bring_back()
    for state in (states.SERVICING, states.DEPLOYING, states.DELETING):
        rack.manager._fail_transient_state(state, "The conductor has restarted")
    rack.poll()


def is_cleaning(essence):
    """From there on it is Ironic's own work, which an operator repeats."""
    return states.CLEANING in essence


def test_a_migration_ends_with_one_owner(resident):
    rack = resident

    def life():
        rack.ask()
        rack.images.commit()
        rack.poll()

    worlds = worlds_of(rack, life)
    assert len(worlds) > 20
    for essence, bring_back in worlds.items():
        if is_cleaning(essence) or essence[:3] == (states.ACTIVE, rack.instance, None):
            continue
        restart(rack, bring_back)
        if not rack.images.all:
            assert essence[:3] == (states.SERVICING, rack.instance, None)
            # Ironic had not stored the step, so nothing says what it was.
            if rack.a.state == states.SERVICEFAIL:
                rack.abort()
            rack.assert_stayed(None)
            continue
        if rack.images.latest.is_open:
            rack.images.commit()
            rack.poll()
        rack.assert_moved()
        assert rack.b.offs == 0, essence


def test_a_cancellation_ends_with_the_instance_where_it_was(moving):
    rack = moving
    rack.call("do_provisioning_action", rack.a, "abort")
    worlds = worlds_of(rack, rack.poll)
    assert len(worlds) > 8
    for essence, bring_back in worlds.items():
        if not is_cleaning(essence):
            restart(rack, bring_back)
            rack.assert_stayed("cancelled")


def test_a_transfer_whose_answer_was_lost_is_cancelled_before_the_next(resident):
    images, create = resident.images, resident.images.create_transfer

    def lose_answer(request):
        del images.create_transfer
        create(request)
        images.is_down = True
        return images.create_transfer(request)

    images.create_transfer = lose_answer
    resident.ask()
    images.is_down = False
    resident.poll()
    assert [each.state for each in images.all.values()] == ["cancelled", "waiting"]
    assert len(images.deployments_of(resident.b.uuid)) == 1


def test_so_is_one_that_the_service_died_in_making(resident):
    images, create = resident.images, resident.images.create_transfer

    def die_halfway(request):
        del images.create_transfer
        images.delete(create(request).destination)
        images.is_down = True
        return images.create_transfer(request)

    images.create_transfer = die_halfway
    resident.ask()
    images.is_down = False
    resident.poll()
    assert [each.state for each in images.all.values()] == ["cancelled", "waiting"]
    images.commit()
    resident.poll()
    resident.assert_moved()


def test_but_not_one_that_somebody_else_has_made(resident):
    source = resident.images.live()[0].id
    resident.images.create_transfer({"kind": "checkpoint", "source": source, "creator": None})
    resident.ask()
    assert "another is open" in resident.a.shown["error"]
    assert resident.images.latest.is_open
