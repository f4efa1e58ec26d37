"""The same deployment on other CPUs, CPU counts and NICs."""

import pytest

from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import EPYC, MIB, Hardware
from lostwax_lab.network import MANAGEMENT

from . import disks, guest

DISK = 320 * MIB


def hold_mid_copy(node, image):
    instance = Instance.deploy(node, image, background_copy=False)
    instance.wait_for_login()
    guest.assert_every_cpu(instance, virtualized=True)
    guest.assert_mid_copy(instance)
    return instance


def let_go(instance):
    """The guest reads and writes while the copy runs, and nothing may come out wrong."""
    instance.set_background_copy(True)
    digest = guest.write_random(instance, "/root/file", 8 * MIB)
    instance.wait_until_left(BOOT_TIMEOUT)
    assert guest.checksum(instance, "/root/file") == digest
    instance.run(f"sha256sum -c {PAYLOAD}.sha256")
    written = guest.stop_writing(instance)
    assert sorted(disks.sectors_unlike_view(instance) - written)[:20] == []


def test_one_cpu_and_an_e1000_with_an_address_by_dhcp(lab, rack, traced):
    node = rack("dhcp", Hardware(cpus=1, nic="e1000", disk_bytes=DISK))
    lab.ironic.set_field(node.name, "driver_info/lostwax_address", "dhcp")
    instance = hold_mid_copy(node, traced)
    assert MANAGEMENT.mac(node.spec.slot) in (lab.state.run / "leases").read_text()
    let_go(instance)
    guest.assert_every_cpu(instance, virtualized=False)


@pytest.mark.full
def test_four_cpus_with_five_level_paging_and_one_offline_while_leaving(rack, traced):
    instance = hold_mid_copy(rack("offline", Hardware(4, "max", disk_bytes=DISK)), traced)
    instance.run("grep -qw la57 /proc/cpuinfo")
    guest.set_online(instance, 2, False)
    let_go(instance)
    guest.set_online(instance, 2, True)
    guest.assert_every_cpu(instance, virtualized=False)


@pytest.mark.full
@pytest.mark.parametrize(
    "hardware",
    [
        pytest.param(Hardware(1, "max", nic="e1000e", disk_bytes=DISK), id="1-max-e1000e"),
        pytest.param(Hardware(2, "max", nic="e1000", disk_bytes=DISK), id="2-max-e1000"),
        pytest.param(Hardware(4, EPYC, nic="e1000", disk_bytes=DISK), id="4-epyc-e1000"),
        pytest.param(Hardware(2, EPYC, memory_mib=6144, disk_bytes=DISK), id="memory-above-4-gib"),
    ],
)
def test_other_machines(request, rack, traced, hardware):
    instance = hold_mid_copy(rack(request.node.callspec.id, hardware), traced)
    let_go(instance)
    guest.assert_every_cpu(instance, virtualized=False)


@pytest.mark.full
def test_tear_down_mid_copy_revokes_the_deployment_and_frees_the_node(rack, small):
    first = hold_mid_copy(rack("torn-down", Hardware(disk_bytes=DISK)), small)
    guest.write_random(first, "/root/secret", MIB)
    first.node.undeploy()
    assert (first.status()["state"], first.status()["completed"]) == ("revoked", False)
    assert not first.node.bmc.media()["Inserted"]

    second = hold_mid_copy(first.node, small)
    assert second.run("ls /root") == ""


@pytest.mark.full
def test_stock_debian_gets_its_config_drive_and_grows_its_root_mid_copy(lab, debian):
    node = lab.add_node("debian", Hardware())
    try:
        instance = Instance.deploy(node, debian, "stock", background_copy=False)
        instance.wait_for_login()
        instance.wait_for_ssh()
        assert instance.run("hostname") == "stock"
        assert int(instance.run("df -B1 --output=size / | tail -1")) > debian.virtual_bytes
        guest.assert_mid_copy(instance)
        assert node.virtualized() == [True, True]

        instance.set_background_copy(True)
        instance.wait_until_left()
        assert instance.run("sudo dpkg --verify coreutils systemd openssh-server") == ""
    finally:
        node.remove()
