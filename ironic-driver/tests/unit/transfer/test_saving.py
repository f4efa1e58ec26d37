"""Cold migrations, checkpoints, snapshots and restores."""

import pytest
from ironic.common import states

from lostwax_ironic import client


def send_disk(rack, policy):
    rack.deploy(policy=policy)
    rack.ask(cold=True)
    assert (rack.a.offs, rack.a.bmc.is_on, rack.a.bmc.cd.inserted) == (1, True, True)
    rack.poll(1, everything=True)
    assert rack.images.deployment(rack.images.latest.source).state == "new"
    rack.images.commit()
    rack.poll()
    assert (rack.a.bmc.is_on, rack.b.bmc.is_on) == (False, True)
    return rack.images.live()[-1].id


def start_os(rack, arrival):
    rack.images.change(arrival, state="streaming", hypervisor=client.Hypervisor("os"))
    rack.poll()
    assert (rack.b.state, rack.b.node.instance_uuid) == (states.ACTIVE, rack.instance)
    assert (rack.a.shown["state"], rack.b.shown["state"]) == ("done", "done")
    assert (rack.a.mac, rack.b.mac) == (rack.b.own_mac, rack.a.own_mac)
    assert (rack.a.state, rack.a.bmc.is_on) == (states.SERVICEWAIT, False)


@pytest.mark.parametrize("policy", ["vanish", "resident"])
def test_a_cold_migration_deploys_the_disk_with_the_same_policy(rack, later, policy):
    arrival = send_disk(rack, policy)
    image, request = rack.images.latest.name, rack.images.requests[-1]
    assert (request["image"], request["owner"]) == (image, "tenant")
    assert request["policy"]["policy"] == policy
    start_os(rack, arrival)
    rack.images.run(arrival)
    rack.poll()
    rack.assert_moved()

    rack.poll(2, everything=True)
    assert rack.b.bmc.override[0] == ("Cd" if policy == "resident" else "Hdd")
    assert image in rack.images.images
    later(3601)
    rack.poll(1, everything=True)
    assert image not in rack.images.images


@pytest.mark.parametrize("undeployed", ["a", "b"])
def test_a_cold_source_keeps_its_disk_until_either_node_is_undeployed(rack, undeployed):
    arrival = send_disk(rack, "vanish")
    start_os(rack, arrival)
    rack.call("change_node_power_state", rack.a, states.POWER_ON)
    for mishap in (rack.images.revoke, rack.images.delete):
        mishap(arrival)
        rack.poll(1, everything=True)
        assert (rack.a.state, rack.a.bmc.is_on) == (states.SERVICEWAIT, False)
    rack.call("do_node_tear_down", getattr(rack, undeployed))
    rack.poll()
    assert (rack.a.state, rack.a.shown["state"]) == (states.AVAILABLE, "done")
    assert rack.b.bmc.is_on is (undeployed == "a")


def test_an_abort_gives_the_kept_disk_to_the_operator_unless_it_was_a_late_cancel(rack):
    arrival = send_disk(rack, "vanish")
    rack.call("do_provisioning_action", rack.a, "abort")
    start_os(rack, arrival)
    rack.abort()
    assert (rack.a.state, rack.a.bmc.is_on, rack.a.bmc.override[0]) == (states.ACTIVE, False, "Hdd")
    assert rack.images.deployment(arrival).state == "streaming"
    rack.ask("snapshot", name="rescued", cold=True)
    rack.images.commit()
    rack.poll()
    assert (rack.a.shown["state"], rack.a.bmc.is_on) == ("done", False)
    assert "rescued" in rack.images.images


@pytest.mark.parametrize(("policy", "device"), [("vanish", "Hdd"), ("resident", "Cd")])
def test_a_disk_that_does_not_boot_there_boots_where_it_was(rack, policy, device):
    arrival = send_disk(rack, policy)
    rack.images.change(arrival, error="the disk is too small")
    rack.poll()
    assert (rack.a.state, rack.b.state) == (states.ACTIVE, states.AVAILABLE)
    assert "the disk is too small" in rack.a.shown["error"]
    assert (rack.a.bmc.is_on, rack.b.bmc.is_on, rack.a.bmc.override[0]) == (True, False, device)
    assert (rack.a.mac, rack.b.mac) == (rack.a.own_mac, rack.b.own_mac)
    if policy == "resident":
        assert rack.images.live()[0].id in rack.media[-1]


def test_a_source_that_has_sent_its_disk_stays_off(rack):
    send_disk(rack, "vanish")
    rack.call("change_node_power_state", rack.a, states.POWER_ON)
    assert rack.a.bmc.is_on
    rack.poll(1)
    assert (rack.a.bmc.is_on, rack.b.bmc.is_on) == (False, True)


def test_a_cold_migration_does_without_a_mac_swap(rack):
    rack.b.is_mac_fixed = True
    rack.images.run(send_disk(rack, "vanish"))
    rack.poll()
    assert rack.b.node.instance_uuid == rack.instance
    assert (rack.a.mac, rack.b.mac) == (rack.a.own_mac, rack.b.own_mac)


def test_a_cold_migration_that_is_cancelled_or_dry_ends_with_the_instance_on(resident):
    resident.ask(cold=True, dry_run=True)
    resident.assert_stayed("fit")
    resident.ask(cold=True)
    resident.abort()
    resident.assert_stayed("cancelled", offs=2)


@pytest.mark.parametrize("step", ["checkpoint", "snapshot"])
def test_saving_leaves_the_instance_running_and_storing_may_take_long(resident, later, step):
    resident.ask(step, name="monday")
    assert resident.images.requests[-1]["source"] == resident.images.live()[0].id
    for seconds in (0, 600):
        later(seconds)
        resident.images.report("resumed", seconds_since_heard=seconds)
        resident.poll(1)
    resident.images.commit()
    resident.poll()
    resident.assert_stayed("done")
    assert len(resident.images.live()) == 1


def test_a_cold_snapshot_boots_the_instance_again(rack):
    rack.deploy(policy="vanish")
    rack.ask("snapshot", name="monday", cold=True)
    assert rack.images.requests[-1]["owner"] == "tenant"
    rack.images.commit()
    rack.poll()
    rack.assert_stayed("done", offs=2)
    assert (rack.a.bmc.override[0], rack.images.live()) == ("Hdd", [])


@pytest.fixture
def saved(resident):
    resident.ask("checkpoint", name="monday")
    resident.images.commit()
    resident.poll()
    return resident


def test_a_restore_is_a_new_resident_deployment(saved):
    saved.ask("restore", name="monday")
    restored = saved.images.latest.destination
    assert [each.id for each in saved.images.live()] == [restored]
    saved.poll(1, everything=True)
    saved.images.commit()
    saved.poll(everything=True)
    saved.assert_stayed("done", offs=1)
    info = saved.a.node.driver_internal_info
    assert (info["lostwax_deployment"], info["lostwax_phase"]) == (restored, "resident")
    assert saved.media[-1].endswith("hide = usb, vga\n")


@pytest.mark.parametrize(("step", "is_on"), [("connecting", True), ("disk", False)])
def test_after_a_failed_restore_only_a_whole_disk_is_booted(saved, step, is_on):
    saved.ask("restore", name="monday")
    saved.images.report(step)
    saved.images.end("failed", "it went wrong")
    saved.poll()
    assert (saved.a.state, saved.a.bmc.is_on) == (states.ACTIVE, is_on)
    assert ("half overwritten" in saved.a.shown["error"]) is not is_on


def test_no_instance_is_ended_for_a_checkpoint_whose_own_runs_elsewhere(saved):
    saved.ask()
    saved.images.commit()
    saved.poll()
    saved.instance = saved.a.uuid
    saved.deploy()
    saved.ask("restore", name="monday")
    assert f"still runs on node {saved.b.uuid}" in saved.a.shown["error"]
    saved.a.set(instance_info={"project_id": "other"})
    saved.ask("restore", name="monday")
    assert "of another project" in saved.a.shown["error"]
    assert saved.a.offs == 0


def test_nor_for_one_whose_instance_was_rolled_back_past_it(saved):
    for step, name in (("restore", "monday"), ("checkpoint", "tuesday"), ("restore", "monday")):
        saved.ask(step, name=name)
        saved.images.commit()
        saved.poll(1)
    saved.deploy(saved.b)
    saved.ask("restore", saved.b, name="tuesday")
    assert f"still runs on node {saved.a.uuid}" in saved.b.shown["error"]
    assert saved.b.offs == 0
