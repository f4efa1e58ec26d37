"""Moves that work, and requests that are refused."""

import runpy
from pathlib import Path
from unittest import mock

import pytest
from ironic import objects
from ironic.common import context, neutron as ironic_neutron, states
from oslo_messaging.rpc.dispatcher import ExpectedException

Neutron = runpy.run_path(str(Path(__file__).parents[2] / "network/conftest.py"))["Neutron"]


def history(slot):
    events = objects.NodeHistory.list_by_node_id(context.get_admin_context(), slot.id)
    return [each.event for each in events if each.event_type == "migration"]


def test_it_moves_to_a_vm_and_back(rack):
    a, b = rack.a, rack.b
    b.set(resource_class="board-vm")
    status = a.node.properties["lostwax_status"]
    rack.request(destination=b.uuid)
    rack.settle()
    rack.assert_on(b, "done")
    assert b"GracefulShutdown" in a.changes[0]
    assert (rack.images.live(), b.node.properties["lostwax_status"]) == ([], status)
    assert history(a) == [f"Lostwax: migration to node {b.uuid}: done."]
    assert history(b) == [f"Lostwax: migration from node {a.uuid}: done."]

    rack.request(b, destination=a.uuid)
    rack.settle()
    rack.poll(1, everything=True)
    rack.assert_on(a, "done")
    rack.call("do_node_tear_down", a)
    rack.assert_gone()


def test_the_default_is_a_slot_of_the_same_class_and_pool(rack):
    rack.b.set(resource_class="board-vm")
    rack.add(pool="pool-1")
    rack.ask(cold=True)
    assert "resource class board and the same owner, on a base that" in rack.a.shown["error"]
    like = rack.add()
    rack.request()
    rack.settle()
    rack.assert_on(like, "done")


def test_a_dry_run_changes_nothing(rack):
    rack.ask(cold=True, dry_run=True)
    rack.assert_on(rack.a, "fit")
    assert rack.a.changes + rack.b.changes == []


def another_pool(rack):
    rack.b.set(properties={"lostwax_pool": "pool-1"})


def a_pool_that_has_changed(rack):
    rack.b.base.pool = "pool-1"


def a_volume_on_a_local_disk(rack):
    rack.a.base.volume["is_shared"] = False


def a_server(rack):
    stock = {"boot_interface": "lostwax", "deploy_interface": "lostwax"}
    rack.b.set(driver="lostwax", rescue_interface="agent", **stock)


def a_volume_that_fills(rack):
    rack.a.base.volume["config"] = "key = 5e"


def a_copy_that_runs(rack):
    info = rack.a.node.driver_internal_info
    rack.a.set(driver_internal_info={**info, "lostwax_phase": "copying"})


def novas_instance(rack):
    rack.a.set(instance_info={**rack.a.node.instance_info, "nova_host_id": "compute"})


def a_dead_card(rack):
    rack.b.base.trouble = "the card does not answer"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (another_pool, "with the pool pool-1, but the volume is in the pool pool-0"),
        (a_pool_that_has_changed, "with the pool pool-1"),
        (a_volume_on_a_local_disk, "not among the pool's shared_targets"),
        (a_server, "between a board's volume and a server's disk"),
        (a_volume_that_fills, "volume is still being filled"),
        (a_copy_that_runs, "disk is still being filled"),
        (novas_instance, "Nova owns the instance"),
        (a_dead_card, "the card does not answer"),
    ],
)
def test_a_move_that_cannot_work_leaves_the_instance_untouched(rack, spoil, cause):
    spoil(rack)
    rack.request(destination=rack.b.uuid)
    rack.settle()
    assert cause in rack.a.shown["error"]
    rack.assert_on(rack.a, "failed")
    assert rack.a.changes + rack.b.changes == []


def test_a_volume_on_a_local_disk_moves_within_its_base(rack):
    a_volume_on_a_local_disk(rack)
    rack.b.set(driver_info={**rack.a.node.driver_info, "redfish_address": f"{rack.a.url}/"})
    rack.ask(cold=True, dry_run=True)
    assert (rack.a.shown["state"], rack.a.shown["peer"]) == ("fit", rack.b.uuid)


def test_a_server_does_not_move_to_a_board(rack):
    a_server(rack)
    rack.b.set(provision_state=states.ACTIVE)
    rack.b.add_port("52:54:00:00:00:99", pxe_enabled=True)
    with mock.patch("lostwax_ironic.transfer.admission._check_bootable", autospec=True):
        rack.ask(machine=rack.b, cold=True, destination=rack.add().uuid)
    assert "between a board's volume and a server's disk" in rack.b.shown["error"]


def test_a_volume_that_the_destination_has_is_left_alone(rack):
    rack.b.base.volumes["f" * 32], rack.b.base.attached = dict(rack.a.base.volume), "f" * 32
    rack.request()
    rack.settle()
    assert "still has the volume" in rack.a.shown["error"]
    assert (rack.b.state, rack.a.changes + rack.b.changes) == (states.AVAILABLE, [])


def test_what_needs_a_hypervisor_is_refused_by_name(rack):
    for step, args, cause in [
        ("migrate", {}, "cannot migrate live"),
        ("checkpoint", {"name": "n"}, "no checkpoint of one"),
        ("snapshot", {"name": "n", "cold": True}, "no snapshot of one"),
        ("restore", {"name": "n"}, "no restore of one"),
    ]:
        rack.ask(step, **args)
        assert cause in rack.a.shown["error"]
    rack.assert_on(rack.a, "failed")
    assert rack.a.changes == []


def test_a_rebuild_is_refused_while_the_volume_is_away(sent):
    sent.a.set(provision_state=states.ACTIVE)
    with pytest.raises(ExpectedException) as refusal:
        sent.call("do_node_deploy", sent.a, rebuild=True)
    assert "a part in a migration" in str(refusal.value.exc_info[1])


@pytest.mark.parametrize("interface", ["flat", "neutron"])
def test_the_vif_moves_with_its_mac_and_its_address(vacant, service, configure, interface):
    rack, neutron = vacant, Neutron(service)
    configure("neutron", provisioning_network="provisioning", cleaning_network="provisioning")
    with mock.patch.object(ironic_neutron, "get_client", side_effect=neutron.connect):
        for each in rack.machines:
            each.set(network_interface=interface)
        vif = neutron.create_port("tenant")
        rack.call("vif_attach", rack.a, {"id": vif.id})
        rack.deploy()
        rack.request()
        rack.settle()
    rack.assert_on(rack.b, "done")
    (port,) = neutron.all.values()
    assert (port["binding:host_id"], port["mac_address"]) == (rack.b.uuid, rack.a.own_mac)
    assert port["fixed_ips"] == vif.fixed_ips
    assert rack.b.port.internal_info == {"tenant_vif_port_id": vif.id}
    assert rack.a.port.internal_info == {}


@pytest.mark.parametrize("of_destination", [None, 64])
def test_the_tables_quota_comes_along_until_the_new_nodes_changes(vacant, of_destination):
    def give(slot, megabytes):
        slot.set(driver_info=slot.node.driver_info | {"lostwax_tables_quota_mb": megabytes})

    def quota():
        vacant.poll(1, everything=True)
        shown = b.node.properties["lostwax_status"]["settings"]["tables_quota_mb"]["value"]
        return b.base.volume["modules"]["tables"]["QuotaBytes"] >> 20, shown

    a, b = vacant.a, vacant.b
    give(a, 512)
    give(b, of_destination)
    vacant.deploy()
    vacant.request(destination=b.uuid)
    vacant.settle()
    vacant.assert_on(b, "done")
    assert quota() == (512, 512)
    give(b, 1024)
    assert quota() == (1024, 1024)
