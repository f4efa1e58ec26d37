"""Fences in a rack: who is whose peer, and which silence is a node's fault."""

from dataclasses import replace

import pytest
from ironic import objects
from ironic.common import context, states

from lostwax_ironic import client, record
from lostwax_ironic.fence import addresses

MPI = {"name": "mpi", "rank": 0}


def address(machine):
    return f"10.0.0.{machine.node.name[-1]}"


def join(rack, machine=None, cluster=MPI, **more):
    machine = machine or rack.add()
    addresses.assign(machine.port, address(machine))
    rack.deploy(machine, policy=None, lostwax_cluster=cluster, **more)
    return machine


def run(rack, task):
    for periodic, args, _ in rack._periodics:
        if periodic.__module__.endswith(f"fence.{task}"):
            periodic(*args)


def rules(rack, machine):
    run(rack, "delivery")
    return rack.images.rules[record.deployment(machine.node)]


def peers(rack, machine):
    return [(each["address"], each["mac"]) for each in rules(rack, machine)["peers"]]


def hear(rack, machine, seconds_ago=0, **more):
    made = rack.images.deployment(record.deployment(machine.node))
    rack.images.change(made.id, fence=replace(made.fence, seconds_since_heard=seconds_ago, **more))


@pytest.fixture
def watch(rack, later):
    """Return a function that looks, and then again after each of so many 5 minutes."""

    def watch(times):
        run(rack, "silence")
        for _ in range(times):
            later(300)
            run(rack, "silence")

    return watch


def test_members_gain_and_lose_each_other_and_show_it(rack):
    a = join(rack, rack.a)
    assert peers(rack, a) == []
    assert rack.media[-1].endswith("fence = yes\n")
    b = join(rack, rack.b, cluster='{"name": "mpi"}')
    assert rack.images.requests[-1]["fence"]["peers"] == [{"address": "10.0.0.1", "mac": a.own_mac}]
    hear(rack, a, epoch_in_force=2)
    assert peers(rack, a) == [("10.0.0.2", b.own_mac)]
    shown = a.node.properties["lostwax_status"]["fence"]
    expected = {"cluster": "mpi", "epoch": 2, "epoch_in_force": 2, "peers": 1}
    assert expected.items() <= shown.items()
    rack.call("do_node_tear_down", b)
    assert (peers(rack, a), a.offs) == ([], 0)


@pytest.mark.parametrize(
    ("fields", "info"),
    [
        ({"lessee": "rival"}, {}),
        ({"owner": "rival"}, {}),
        ({}, {"project_id": "rival"}),
        ({}, {"cluster": {"name": "other"}}),
        ({}, {"cluster": {**MPI, "fence": False}}),
    ],
)
def test_no_stranger_joins_at_its_start_or_later(rack, fields, info):
    a = join(rack, rack.a)
    if fields:
        rack.b.set(**fields)
    join(rack, rack.b, **info)
    rack.b.set(instance_info=a.node.instance_info, lessee="tenant", owner=None)
    assert peers(rack, a) == []


def test_the_operators_networks_change_live_and_a_slip_holds_up_no_peer(rack, configure):
    a = join(rack, rack.a, lostwax_fence_networks="0.0.0.0/0", lostwax_fence_vlans="7")
    assert (rules(rack, a)["networks"], rules(rack, a)["vlans"]) == ([], [0])
    configure("lostwax", fence_networks=["10.9.0.0/24", "fd00::1"], fence_vlans=[0, 7])
    allowed = ["10.9.0.0/24", "fd00::1/128"]
    assert (rules(rack, a)["networks"], rules(rack, a)["vlans"]) == (allowed, [0, 7])
    a.set(driver_info={**a.node.driver_info, "lostwax_fence_networks": "10.9.0.1/8"})
    join(rack, rack.b)
    assert (rules(rack, a)["networks"], len(peers(rack, a))) == (allowed, 1)


@pytest.mark.parametrize("cold", [False, True])
def test_a_member_that_moves_keeps_its_address_and_its_place(rack, cold):
    a, b, c = join(rack, rack.a), rack.b, join(rack)
    addresses.assign(b.port, address(b))
    before = peers(rack, c)
    rack.ask(destination=b.uuid, cold=cold)
    if cold:
        assert "fence" not in rack.media[-1]
        rack.images.commit()
        rack.poll()
    assert rack.media[-1].endswith("fence = yes\n")
    assert (peers(rack, b), peers(rack, c)) == ([("10.0.0.3", c.own_mac)], before)
    if cold:
        arrival = record.deployment(b.node)
        rack.images.change(arrival, state="streaming", hypervisor=client.Hypervisor("os"))
        rack.poll()
        rack.images.run(arrival)
    else:
        rack.images.commit()
    rack.poll()
    assert (a.state, b.state) == (states.AVAILABLE, states.ACTIVE)
    run(rack, "silence")
    assert (rules(rack, b)["addresses"], peers(rack, c)) == (["10.0.0.1"], before)
    assert (addresses.assigned(a.port), record.fence(a.node)) == (["10.0.0.2"], None)


def test_a_list_that_is_too_long_is_cut(rack, caplog):
    a = join(rack, rack.a)
    many = [f"10.1.{number // 256}.{number % 256}" for number in range(2049)]
    b = join(rack, rack.b)
    hosts = {each: [f"52:54:00:00:09:{number % 17:02x}"] for number, each in enumerate(many)}
    record.set_fence(b.node, replace(record.fence(b.node), hosts=hosts))
    own = rules(rack, b)
    assert (len(own["addresses"]), len(own["macs"]), len(peers(rack, a))) == (64, 16, 2048)
    assert "has 2049 addresses" in caplog.text


def test_a_cold_migration_leaves_no_address_behind(rack):
    a = join(rack, rack.a)
    a.add_port("52:54:00:00:01:03")
    extra = objects.Port.get_by_address(context.get_admin_context(), "52:54:00:00:01:03")
    addresses.assign(extra, "10.0.1.1")
    rack.ask(destination=rack.b.uuid, cold=True)
    assert "has 1 tenant port(s), but the instance has 2" in a.shown["error"]


def test_an_older_conductor_can_read_the_journal_of_an_unfenced_migration(moving):
    for machine in (moving.a, moving.b):
        body = machine.node.driver_internal_info["lostwax_journal"]
        assert not body.keys() & {"volume", "pool", "base"}
        (nic,) = body["nics"]
        assert nic.keys() == {"port", "address", "interface", "vif"}


def test_no_unfenced_instance_moves_to_where_fences_are_required(resident):
    b = resident.b
    b.set(driver_info={**b.node.driver_info, "lostwax_require_fence": True})
    resident.ask(destination=b.uuid)
    assert "takes only fenced instances" in resident.a.shown["error"]


@pytest.mark.parametrize("works", [True, False])
def test_a_restore_has_todays_rules_and_one_that_fails_boots_nothing(rack, works):
    a = join(rack, rack.a)
    rack.ask("checkpoint", name="monday")
    rack.images.commit()
    rack.poll()
    join(rack, rack.b)
    rack.ask("restore", name="monday")
    assert rack.media[-1].endswith("fence = yes\n")
    assert len(rack.images.rules[rack.images.latest.destination]["peers"]) == 1
    if works:
        rack.images.commit()
    else:
        rack.images.report("connecting")
        rack.images.end("failed", "the machines differ")
    rack.poll()
    assert (a.state, a.bmc.is_on, len(peers(rack, rack.b))) == (states.ACTIVE, works, works)
    rack.call("change_node_power_state", a, states.POWER_ON)
    assert a.bmc.is_on is works


def test_a_silent_node_is_off_until_the_operator_ends_its_maintenance(rack, watch):
    a, b = join(rack, rack.a), join(rack, rack.b)
    hear(rack, b)
    watch(1)
    assert a.bmc.is_on
    watch(1)
    assert (a.bmc.is_on, a.node.maintenance, b.bmc.is_on) == (False, True, True)
    assert "silent for 600 s" in a.node.maintenance_reason

    rack.call("change_node_power_state", a, states.POWER_ON)
    assert (a.bmc.is_on, "ended the maintenance" in a.node.last_error) == (False, True)
    a.bmc.system.reset_system("a timer of its own")
    watch(0)
    assert not a.bmc.is_on

    a.bmc.cd.eject_media()
    a.set(maintenance=False)
    watch(0)
    rack.call("change_node_power_state", a, states.POWER_ON)
    watch(1)
    assert (a.bmc.is_on, a.bmc.cd.inserted) == (True, True)


def test_neither_a_power_cycle_nor_maintenance_nor_another_interface_buys_time(rack, watch):
    a = join(rack, rack.a)
    watch(1)
    a.lose_power()
    watch(3)
    assert not a.node.maintenance
    a.bmc.system.reset_system("on")
    a.set(maintenance=True, instance_info={**a.node.instance_info, "power_interface": "none"})
    watch(1)
    assert not a.bmc.is_on


def test_holding_the_lock_buys_no_time(rack, watch, configure):
    configure("conductor", node_locked_retry_attempts=1)
    a = join(rack, rack.a)
    a.set(reservation="a soft power-off")
    watch(1)
    assert a.bmc.is_on
    watch(1)
    assert (a.bmc.is_on, a.node.maintenance) == (False, False)
    a.set(reservation=None)
    watch(0)
    assert a.node.maintenance

    a.bmc.system.reset_system("a timer of its own")
    a.set(reservation="a soft power-off")
    watch(0)
    assert not a.bmc.is_on
    a.set(reservation=None)


def test_one_tenant_does_not_pass_as_several(rack, watch):
    a, b = join(rack, rack.a), join(rack, rack.b, project_id="made up")
    watch(2)
    assert (a.bmc.is_on, b.bmc.is_on) == (False, False)


@pytest.mark.parametrize("excuse", ["heard", "outage", "lost", "disabled"])
def test_what_is_no_silence(rack, watch, configure, excuse):
    a = join(rack, rack.a)
    watch(1)
    records = dict(rack.images.deployments)
    if excuse == "heard":
        hear(rack, a, seconds_ago=200)
    elif excuse == "disabled":
        configure("lostwax", fence_silence_timeout=0)
    elif excuse == "lost":
        rack.images.deployments.clear()
    rack.images.is_down = excuse == "outage"
    watch(3)
    rack.images.is_down, rack.images.deployments = False, records
    watch(0)
    assert a.bmc.is_on


def test_the_silence_of_all_tenants_at_once_is_the_networks(rack, watch):
    rack.b.set(lessee="rival")
    a, b = join(rack, rack.a), join(rack, rack.b)
    watch(4)
    assert (a.bmc.is_on, b.bmc.is_on) == (True, True)
    hear(rack, b)
    watch(2)
    assert (a.bmc.is_on, b.bmc.is_on) == (False, True)
