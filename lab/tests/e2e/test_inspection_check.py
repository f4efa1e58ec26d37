"""Check mode at inspection, and what a node that is refused says of itself."""

from dataclasses import replace

import pytest

from lostwax_lab.errors import ApiError
from lostwax_lab.guests.ironic_agent import MEMORY_MIB
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import GIB, MIB, Disk, Hardware

from . import disks

pytestmark = pytest.mark.full

GOOD = Hardware(cpus=1, memory_mib=1024, disk_bytes=320 * MIB)


def inspect(node, *traits, interface="lostwax"):
    ironic, uuid = node.lab.ironic, node.spec.uuid
    ironic.provision(uuid, "manage")
    ironic.wait_for_state(uuid, "manageable")
    ironic.set_field(uuid, "inspect_interface", interface)
    ironic.change("PUT", uuid, "/traits", {"traits": list(traits)})
    ironic.provision(uuid, "inspect")
    record = ironic.wait_for_state(uuid, "manageable", 2 * BOOT_TIMEOUT)
    assert record["inspection_finished_at"]
    assert (node.bmc.powered(), node.bmc.media()["Inserted"]) == (False, False)
    assert not [each for each in node.lab.images.deployments() if each["node"] == uuid]
    assert disks.is_all_garbage(node.spec.disk)
    ironic.provision(uuid, "provide")
    ironic.wait_for_state(uuid, "available")
    return record


def test_a_supported_node_gets_the_traits_and_streams(rack, small):
    node = rack("inspected", GOOD)
    record = inspect(node, "CUSTOM_GPU")
    assert set(record["traits"]) == {"CUSTOM_GPU", "CUSTOM_LOSTWAX", "CUSTOM_LOSTWAX_SLEEPS"}
    assert record["properties"]["lostwax_check"]["supported"]
    Instance.deploy(node, small, traits=["CUSTOM_LOSTWAX"]).wait_until_active()


def test_an_unsupported_one_reports_through_the_firmwares_driver_and_loses_them(rack, small):
    odd = replace(GOOD, cpu_model="EPYC,-svm", controller="megasas", nic="virtio-net-legacy")
    node = rack("inspected-odd", odd)
    record = inspect(node, "CUSTOM_GPU", "CUSTOM_LOSTWAX")
    assert record["traits"] == ["CUSTOM_GPU"]
    verdict = record["properties"]["lostwax_check"]
    assert verdict["supported"] is False
    cpu, disk, nic = verdict["reasons"]
    assert "AMD-V" in cpu
    assert "no disk can be used" in disk
    assert "before virtio 1.0" in nic
    assert "1000:0060" in verdict["unsupported_parts"][0]

    with pytest.raises(ApiError, match=r"as inspection found it.*AMD-V"):
        Instance.deploy(node, small)
    assert not node.bmc.powered()


def test_the_agent_inspects_after_the_check(lab, agent):
    # The agent waits for a disk of 4 GiB.
    spare = Disk(4 * GIB, "nvme")
    hardware = replace(GOOD, memory_mib=MEMORY_MIB, disks_after=(spare,))
    node = lab.add_node("inspected-twice", hardware)
    disks.fill_with_garbage(node.spec.disk)
    node.use_agent()
    record = inspect(node, interface="lostwax-agent")
    assert "CUSTOM_LOSTWAX" in record["traits"]
    assert record["properties"]["lostwax_check"]["supported"]
    inventory = lab.ironic.get(f"/v1/nodes/{node.spec.uuid}/inventory")["inventory"]
    assert node.spec.root_drive.serial in [disk["serial"] for disk in inventory["disks"]]
    node.remove()
