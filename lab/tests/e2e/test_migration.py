"""Moving instances through Ironic, as an operator does with `openstack lostwax`."""

from dataclasses import replace

import pytest

from lostwax_lab import wait
from lostwax_lab.bmc.quirks import Quirk
from lostwax_lab.guests.ironic_agent import MEMORY_MIB
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine import firmware
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.migration.witness import Witness
from lostwax_lab.network import MANAGEMENT, shape

from . import guest, moves, osc
from .traveller import HARDWARE, boot_id, soil, travelling


def migrate(instance, destination, *options):
    source, before = instance.node, moves.belongings(instance.node)
    console = destination.console.from_now()
    osc.run(source, "lostwax", "migrate", "--to", destination.name, "--wait", *options)
    instance.follow(destination, console)
    moves.assert_at_rest(destination, source, before)
    assert (moves.shown(source)["state"], moves.shown(destination)["state"]) == ("done", "done")


def migrate_live(busy, destination, *options):
    instance = busy.tenant.instance
    source, deployment = instance.node, instance.id
    with busy.moving(), Witness(instance.address, [source, destination]) as witness:
        migrate(instance, destination, *options)
        witness.wait_for_answer()
    assert witness.speakers() == [source.name, destination.name]
    working = source.lab.images.get("/v1/deployments?state=complete")["deployments"]
    assert deployment not in [each["id"] for each in working]
    moves.settle(instance)


def boot_cold(tenant):
    node = tenant.node
    tenant.instance.console = node.console.from_now()
    for target, powered in (("power off", False), ("power on", True)):
        node.lab.ironic.change("PUT", node.spec.uuid, "/states/power", {"target": target})
        wait.until(lambda powered=powered: node.bmc.powered() == powered, target, BOOT_TIMEOUT)
    tenant.instance.wait_for_login()
    tenant.quieten()
    tenant.verify()


@pytest.mark.parametrize("count", [2, pytest.param(10, marks=pytest.mark.full)])
def test_a_busy_guest_moves_back_and_forth(rack, light, count):
    first, spare = moves.pair(rack, f"moving-{count}")
    tenant = moves.deploy(first, light)
    with travelling(tenant) as busy:
        for _ in range(count):
            destination, spare = spare, tenant.node
            soil(destination)
            migrate_live(busy, destination)


@pytest.mark.full
def test_the_address_outlasts_a_cold_boot_and_a_new_tenant_on_the_source(rack, light, small):
    source, destination = moves.pair(rack, "neighbours")
    tenant = moves.deploy(source, light)
    instance = tenant.instance
    tenant.write()
    migrate(instance, destination)
    newcomer = Instance.deploy(source, small, hostname="newcomer")
    boot_cold(tenant)
    guest.assert_every_cpu(instance, virtualized=True)
    newcomer.wait_for_ssh()

    assert [each.run("hostname") for each in (instance, newcomer)] == [source.name, "newcomer"]
    ours, theirs = (each.run("cat /sys/class/net/eth0/address") for each in (instance, newcomer))
    assert (ours, theirs) == (source.spec.nics[1].mac, destination.spec.nics[1].mac)
    instance.run(f"ping -c 1 -w 60 {newcomer.address}")


@pytest.mark.full
def test_a_cancel_a_dry_run_and_refusals_leave_the_tenant_alone(rack, light):
    source, destination = moves.pair(rack, "staying")
    unlike = rack("staying-unlike", replace(HARDWARE, cpu_model="EPYC-Rome,+svm,+npt"))
    tenant = moves.deploy(source, light)
    before = moves.belongings(source)

    def assert_stayed(state, other):
        assert moves.wait_for_end(source)["state"] == state
        moves.assert_at_rest(source, other, before)
        busy.check()

    with travelling(tenant) as busy:
        shape(MANAGEMENT.port(destination.spec.slot), "20mbit")
        osc.run(source, "lostwax", "migrate", "--to", destination.name)
        moves.wait_for_step(source, tenant.instance.id, "disk")
        osc.run(source, "lostwax", "migrate", "--cancel")
        assert_stayed("cancelled", destination)

        osc.run(source, "lostwax", "migrate", "--to", destination.name, "--dry-run", "--wait")
        assert_stayed("fit", destination)

        refused = osc.run(source, "lostwax", "migrate", "--to", unlike.name, "--wait", exits=1)
        assert "CPU" in refused.stdout + refused.stderr
        assert_stayed("failed", unlike)

        destination.bmc.set_quirks(Quirk.FIXED_MAC)
        refused = osc.run(source, "lostwax", "migrate", "--to", destination.name, "--wait", exits=1)
        assert "MAC" in refused.stdout + refused.stderr
        assert_stayed("failed", destination)


@pytest.mark.full
def test_a_vanish_instance_moves_cold_to_unlike_hardware(rack, light):
    source = rack("cold-a", replace(HARDWARE, tenant_nic="virtio-net"), resource_class="cold")
    unlike = replace(HARDWARE, cpus=1, controller="nvme", disk_bytes=384 * MIB)
    destination = rack("cold-b", unlike, resource_class="cold")
    tenant = moves.deploy(source, light, policy="vanish")
    instance = tenant.instance
    tenant.write()
    refused = osc.run(source, "lostwax", "migrate", "--to", destination.name, "--wait", exits=1)
    assert "vanish" in refused.stdout + refused.stderr
    moves.wait_for_rest(source, "active")

    migrate(instance, destination, "--cold")
    instance.wait_for_login()
    tenant.quieten()
    assert tenant.device.startswith("/dev/nvme")
    assert instance.run("hostname") == source.name
    tenant.verify()
    instance.wait_until_left()


@pytest.mark.full
def test_a_checkpoint_rolls_back_and_a_snapshot_is_deployed(lab, rack, light):
    node, other = (rack(name, HARDWARE, resource_class=name) for name in ("saved", "saved-copy"))
    for each in (node, other):
        lab.ironic.set_field(each.spec.uuid, "owner", "physics")
    tenant = moves.deploy(node, light)
    instance = tenant.instance
    tenant.write()
    instance.run("echo before > /tmp/when")
    with travelling(tenant) as busy:
        for words in (("checkpoint", "create"), ("snapshot",)):
            osc.run(node, "lostwax", *words, "--wait", then=[f"a-{words[0]}"])
            moves.settle(instance)
            busy.check()
    instance.run(f"echo after > /tmp/when; dd if=/dev/zero of={tenant.device} count=64 conv=fsync")

    osc.run(node, "lostwax", "restore", "--wait", then=["a-checkpoint"])
    instance.follow(node)
    assert (boot_id(instance), instance.run("cat /tmp/when")) == (busy.boot_id, "before")
    tenant.verify()
    moves.settle(instance)
    node.undeploy()

    tenant.instance = Instance.deploy(other, light, image_source="lostwax://a-snapshot")
    tenant.instance.wait_for_login()
    tenant.quieten()
    assert tenant.instance.run("hostname") == other.name
    tenant.verify()


@pytest.mark.full
@pytest.mark.usefixtures("agent")
def test_a_drain_moves_the_tenant_and_updates_the_firmware(lab, rack, light):
    hardware = replace(HARDWARE, memory_mib=MEMORY_MIB)
    source, destination = moves.pair(rack, "drained", hardware, firmware_interface="redfish")
    source.use_agent(iso=True)
    tenant = moves.deploy(source, light)
    before = moves.belongings(source)
    image = lab.state.run / "bios-3.0.0.fd"
    image.write_bytes(firmware.build("3.0.0", hardware))
    url = lab.publish(image, image.name)
    with travelling(tenant) as busy, busy.moving():
        osc.run(source, "lostwax", "drain", then=["--firmware", f"bios={url}"])
        tenant.instance.follow(destination)
    moves.assert_at_rest(destination, source, before)
    versions = [node.bmc.firmware_version() for node in (source, destination)]
    assert versions == ["3.0.0", firmware.FACTORY_VERSION]
