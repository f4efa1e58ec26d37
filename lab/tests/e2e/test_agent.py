"""What Ironic's own agent does for a `lostwax` node. A class's tests share a node, in order."""

import os
import subprocess

import pytest

from lostwax_lab import wait
from lostwax_lab.errors import ApiError
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import GIB, MIB, Disk, Hardware
from lostwax_lab.network import MANAGEMENT

from . import disks

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("agent")]

AGENT_TIMEOUT = 1200
# Shredding is slow, so the root disk is small. The agent waits for a disk of 4 GiB, which it
# erases by NVMe's Format.
HARDWARE = Hardware(
    cpus=1, memory_mib=2048, disk_bytes=384 * MIB, disks_after=(Disk(4 * GIB, "nvme"),) * 2
)
SECRET = "the tenant's own words"
PASSWORD = "open sesame"
MAP_MAGIC = b"LWFM"
RAID_SUPERBLOCK = 4096
RAID_MAGIC = (0xA92B4EFC).to_bytes(4, "little")


def move(node, verb, state, **options):
    node.lab.ironic.provision(node.spec.uuid, verb, **options)
    return node.lab.ironic.wait_for_state(node.spec.uuid, state, AGENT_TIMEOUT)


def set_field(node, field, value):
    node.lab.ironic.set_field(node.spec.uuid, field, value)


def ask(node, topic):
    return node.lab.ironic.get(f"/v1/nodes/{node.spec.uuid}/{topic}")


def inspect(node, interface):
    """The inventory, once its CPUs and NICs have been checked."""
    set_field(node, "inspect_interface", interface)
    move(node, "inspect", "manageable")
    inventory = ask(node, "inventory")["inventory"]
    assert inventory["cpu"]["count"] == HARDWARE.cpus
    macs = {nic["mac_address"] for nic in inventory["interfaces"]}
    assert macs == {nic.mac for nic in node.spec.nics}
    return inventory


def deploy_and_write(node, image, **options):
    hint = {"serial": node.spec.root_drive.serial}
    instance = Instance.deploy(node, image, root_device=hint, **options)
    instance.wait_for_login()
    instance.wait_for_ssh()
    instance.run(f'echo "{SECRET}" > /secret; sync')
    return instance


def undeploy_and_clean(node):
    """Every disk holds something before, and only zeros after."""
    content = node.spec.disk.read_bytes()
    key = node.lab.state.ssh_key.with_suffix(".pub").read_text().split()[1]
    assert SECRET.encode() in content
    assert key.encode() in content, "the config drive is not on the disk"
    for drive in node.spec.drives[1:]:
        with drive.file.open("r+b") as file:
            file.seek(GIB)
            file.write(disks.GARBAGE)

    set_field(node, "automated_clean", True)
    move(node, "deleted", "available")
    set_field(node, "automated_clean", False)
    assert [drive.name for drive in node.spec.drives if not is_zero(drive.file)] == []


def is_zero(disk):
    zeros = bytes(MIB)
    with disk.open("rb") as file:
        return all(piece == zeros for piece in iter(lambda: file.read(MIB), b""))


def set_raid(node, *volumes):
    target = {"logical_disks": volumes} if volumes else {}
    node.lab.ironic.change("PUT", node.spec.uuid, "/states/raid", target)


def raid_step(node, step):
    steps = [{"interface": "raid", "step": step}]
    return move(node, "clean", "manageable", clean_steps=steps)["raid_config"]


def racked(lab, name, **fields):
    node = lab.add_node(name, HARDWARE, rescue_interface="agent", **fields)
    yield node
    # After a failure the node is in no state from which Ironic would delete it.
    node.bmc.reset("ForceOff")
    if node.record()["provision_state"] == "available":
        node.remove()


class TestFromInspectionToCleaningMidCopy:
    @pytest.fixture(scope="class")
    @classmethod
    def node(cls, lab):
        # With fast_track, one boot of the agent serves until the deployment.
        yield from racked(
            lab,
            "inspected",
            raid_interface="agent",
            driver_info={"fast_track": True},
        )

    def test_the_bmc_tells_what_the_node_has(self, node):
        move(node, "manage", "manageable")
        set_field(node, "properties/memory_mb", 1)
        inspect(node, "redfish")
        assert node.record()["properties"]["memory_mb"] == HARDWARE.memory_mib

    def test_the_agent_inspects_the_node(self, node):
        node.use_agent()
        found = inspect(node, "agent")["disks"]
        assert sorted(disk["size"] for disk in found) == [disk.size for disk in HARDWARE.disks]

    def test_the_agent_makes_and_deletes_a_software_raid(self, node):
        files = [drive.file for drive in node.spec.drives[1:]]
        mirror = {
            "controller": "software",
            "raid_level": "1",
            "size_gb": 1,
            "physical_disks": [{"name": f"/dev/nvme0n{number}"} for number in (1, 2)],
        }
        set_raid(node, mirror)
        assert raid_step(node, "create_configuration")["logical_disks"]
        (start,) = {disks.partitions(file)[1]["start"] * disks.SECTOR for file in files}

        def members():
            return [disks.read(file, start + RAID_SUPERBLOCK, 4) == RAID_MAGIC for file in files]

        assert members() == [True, True]
        assert not raid_step(node, "delete_configuration")
        assert members() == [False, False]
        set_raid(node)

    def test_a_node_whose_agent_still_runs_is_streamed(self, node, small):
        move(node, "provide", "available")
        assert node.bmc.powered()
        with pytest.raises(ApiError, match="Inspection clears it"):
            Instance.deploy(node, small)
        set_field(node, "driver_info/lostwax_management_mac", MANAGEMENT.mac(node.spec.slot))
        deploy_and_write(node, small, background_copy=False)
        assert all(node.virtualized())

    def test_rescue_is_refused_mid_copy_and_the_instance_runs_on(self, node):
        started = node.powered_on_at()
        with pytest.raises(ApiError, match="rescue the node"):
            node.lab.ironic.provision(node.spec.uuid, "rescue", rescue_password=PASSWORD)
        assert node.record()["provision_state"] == "active"
        assert node.powered_on_at() == started
        assert Instance(node).run("cat /secret") == SECRET

    def test_cleaning_mid_copy_erases_all_though_no_table_names_it(self, node):
        assert disks.table_signatures(node.spec.disk) == set()
        assert MAP_MAGIC in node.spec.disk.read_bytes()
        # The config drive has been read, but need not have been written out yet.
        Instance(node).run("dd if=$(findfs LABEL=config-2) of=$(findfs LABEL=config-2); sync")
        set_field(node, "driver_info/fast_track", False)
        undeploy_and_clean(node)
        assert not node.bmc.powered()
        assert not node.bmc.media()["Inserted"]


class TestFromRescueToTheNextInstance:
    @pytest.fixture(scope="class")
    @classmethod
    def node(cls, lab):
        yield from racked(lab, "rescued", bios_interface="redfish", raid_interface="redfish")

    def test_a_rescued_node_lets_its_user_in_to_mend_the_disk(self, node, small, tmp_path):
        node.use_agent(iso=True)
        deploy_and_write(node, small).wait_until_left()
        move(node, "rescue", "rescue", rescue_password=PASSWORD)

        def rescue_ssh(script, password=PASSWORD):
            return ssh_with_password(node, password, script, tmp_path)

        wait.until(lambda: rescue_ssh("true").returncode == 0, "ssh", BOOT_TIMEOUT, interval=2)
        assert "Permission denied" in rescue_ssh("true", "a guess").stderr
        done = rescue_ssh(
            "sudo mount LABEL=root /mnt && cat /mnt/secret && "
            "echo mended | sudo tee /mnt/note && sudo umount /mnt"
        )
        assert done.stdout.splitlines() == [SECRET, "mended"], done.stderr

    def test_unrescue_boots_the_mended_disk_with_no_hypervisor(self, node):
        instance = Instance(node, node.console.from_now())
        move(node, "unrescue", "active")
        instance.wait_for_login()
        instance.wait_for_ssh()
        assert instance.run("cat /note") == "mended"
        assert not any(node.virtualized())

    def test_cleaning_erases_every_disk(self, node):
        # This leaves the agent running, for the next clean step.
        set_field(node, "driver_info/fast_track", True)
        undeploy_and_clean(node)

    def test_the_bmc_builds_a_raid_volume(self, node):
        move(node, "manage", "manageable")
        set_raid(
            node,
            {
                "raid_level": "0",
                "size_gb": 6,
                "physical_disks": ["disk1", "disk2"],
                "controller": "nvme",
            },
        )
        (volume,) = raid_step(node, "create_configuration")["logical_disks"]
        assert (volume["raid_level"], volume["size_gb"]) == ("0", 6)

    def test_the_bmc_changes_a_bios_setting(self, node):
        tag = {"settings": [{"name": "AssetTag", "value": "rack 7"}]}
        steps = [{"interface": "bios", "step": "apply_configuration", "args": tag}]
        move(node, "clean", "manageable", clean_steps=steps, disable_ramdisk=True)
        assert ask(node, "bios/AssetTag")["AssetTag"]["value"] == "rack 7"

    def test_the_next_instance_has_the_volume_and_the_setting(self, node, small):
        move(node, "provide", "available")
        instance = deploy_and_write(node, small)
        assert instance.run("cat /sys/class/dmi/id/chassis_asset_tag") == "rack 7"
        assert instance.run("cat /sys/block/nvme0n*/size") == str(6 * GIB // disks.SECTOR)
        node.undeploy()


def ssh_with_password(node, password, script, folder):
    """As `rescue`, at the address that the agent leased."""
    leases = (line.split() for line in (node.lab.state.run / "leases").read_text().splitlines())
    address = next(lease[2] for lease in leases if lease[1] == MANAGEMENT.mac(node.spec.slot))
    asker = folder / "askpass"
    asker.write_text('#!/bin/sh\necho "$PASSWORD"\n')
    asker.chmod(0o700)
    options = (
        "PubkeyAuthentication=no",
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
    )
    return subprocess.run(
        ["ssh", "-F", "/dev/null", *(f"-o{o}" for o in options), f"rescue@{address}", script],
        env=os.environ
        | {"SSH_ASKPASS": asker, "SSH_ASKPASS_REQUIRE": "force", "PASSWORD": password},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
