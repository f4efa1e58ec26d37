"""Several disks, large sectors, IOMMUs, and the check mode that reports on them."""

import json

import pytest

from lostwax_lab import checkup
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import GIB, IOMMUS, MIB, Disk, Hardware

from . import disks, guest
from .command import lostwax_lab
from .tenant import DISK_BYTES, Tenant

full = pytest.mark.full


def others(*controllers):
    return tuple(Disk(DISK_BYTES, controller) for controller in controllers)


@full
@pytest.mark.parametrize(
    ("controller", "before", "after", "hint"),
    [
        ("ahci", others("nvme", "ahci"), others("ahci"), "serial"),
        ("nvme", others("ahci", "nvme"), (Disk(DISK_BYTES, "nvme", 4096),), "size"),
        ("ide", others("ide"), others("ide"), "wwn"),
    ],
    ids=["ahci", "nvme", "ide"],
)
def test_a_hint_picks_the_disk_and_no_other_is_written(
    rack, with_scratch, controller, before, after, hint
):
    size = GIB if hint == "size" else DISK_BYTES
    hardware = Hardware(
        controller=controller, disk_bytes=size, disks_before=before, disks_after=after
    )
    node = rack(f"hint-{controller}", hardware)
    root = node.spec.root_drive
    hints = {"serial": root.serial, "size": f">= {size // GIB}", "wwn": hex(root.wwn)}
    tenant = Tenant(node, with_scratch, root_device={hint: hints[hint]})

    firsts = tenant.instance.run(
        "for disk in /sys/block/sd* /sys/block/nvme*; do test -e $disk || continue; "
        f"dd if=/dev/${{disk##*/}} bs={MIB} count=1 iflag=direct status=none | sha256sum; done"
    )
    assert firsts.count(guest.sha256(disks.GARBAGE)) == len(before + after)
    tenant.complete()
    assert all(disks.is_all_garbage(drive.file) for drive in node.spec.drives if drive != root)


@pytest.fixture(scope="session")
def small_4kn(built_guests):
    return built_guests["small-4kn"]


@full
def test_an_image_with_4096_byte_sectors_on_nvme(rack, small_4kn):
    node = rack("4kn", Hardware(controller="nvme", sector_bytes=4096, disk_bytes=DISK_BYTES))
    instance = Instance.deploy(node, small_4kn, background_copy=False)
    instance.wait_for_login()
    assert instance.run("cat /sys/block/nvme0n1/queue/logical_block_size") == "4096"
    digest = guest.write_random(instance, "/root/file", 4 * MIB)
    guest.assert_mid_copy(instance)
    instance.set_background_copy(True)
    instance.wait_until_left(BOOT_TIMEOUT)
    assert not instance.reboot().lines_with("lostwax: ")
    assert guest.checksum(instance, "/root/file") == digest
    instance.run(f"sha256sum -c {PAYLOAD}.sha256")


@full
@pytest.mark.parametrize(("iommu", "controller"), list(zip(IOMMUS, ("nvme", "ahci"), strict=True)))
def test_an_iommu_is_hidden_until_a_native_boot(rack, with_scratch, iommu, controller):
    hardware = Hardware(controller=controller, iommu=iommu, disk_bytes=DISK_BYTES)
    tenant = Tenant(rack(f"iommu-{iommu}", hardware), with_scratch)
    tables = {"amd": "IVRS", "intel": "DMAR"}
    listing = "ls /sys/firmware/acpi/tables; ls /sys/class/iommu | sed 's/.*/unit/'"
    assert not {tables[iommu], "unit"} & set(tenant.instance.run(listing).split())
    tenant.complete()
    tenant.instance.reboot()
    assert {tables[iommu], "unit"} <= set(tenant.instance.run(listing).split())
    tenant.verify()


@full
def test_check_mode_names_each_part_and_writes_nothing(rack):
    hardware = Hardware(disk_bytes=DISK_BYTES, disks_after=others("nvme", "ide", "megasas"))
    node = rack("check", hardware)
    report = checkup.run(node)
    assert report.supported
    assert sum(part.kind == "disk" and part.supported for part in report.parts) == 3
    assert any("1000:0060" in part.name and not part.supported for part in report.parts)
    assert all(disks.is_all_garbage(drive.file) for drive in node.spec.drives)


@full
def test_check_mode_says_why_a_machine_is_not_supported(rack):
    report = checkup.run(rack("check-no-svm", Hardware(1, "EPYC,-svm", disk_bytes=DISK_BYTES)))
    assert not report.supported
    assert any(part.kind == "cpu" and not part.supported for part in report.parts)


@pytest.mark.usefixtures("lab")
def test_the_check_command_prints_one_json_object():
    options = ("--controller", "nvme", "--nic", "rtl8139", "--iommu", "amd", "--json")
    report = json.loads(lostwax_lab("check", *options).stdout)
    assert report["supported"]
    assert {part["kind"] for part in report["parts"]} == {
        "cpu",
        "iommu",
        "controller",
        "disk",
        "nic",
    }
