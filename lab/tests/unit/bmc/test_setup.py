"""Firmware updates, BIOS settings and RAID: what waits for a boot, and then changes the machine."""

import pytest
import sushy
from sushy import ApplyTime, ResetType, TaskState
from sushy.exceptions import BadRequestError

from lostwax_lab import host
from lostwax_lab.machine import firmware
from lostwax_lab.machine.hardware import GIB, Disk, Hardware

FOUR_DISKS = {"disk_bytes": GIB, "disks_before": (Disk(GIB),), "disks_after": (Disk(2 * GIB),) * 2}


def test_an_update_is_flashed_at_the_next_boot(rack, publish):
    other, spec = rack.add(), rack.add()
    system, service = rack.system(spec), rack.root().get_update_service()
    system.reset_system(ResetType.ON)
    url = publish("bios.fd", image := firmware.build("2.0", spec.hardware))
    with pytest.raises(BadRequestError, match="Targets must name one system"):
        service.simple_update(url)

    monitor = service.simple_update(url, targets=[system.path])
    assert monitor.check_is_processing
    assert rack.system(spec).bios_version == firmware.FACTORY_VERSION
    system.reset_system(ResetType.FORCE_RESTART)
    assert not monitor.check_is_processing
    assert monitor.get_task().task_state == TaskState.COMPLETED
    assert f"file={spec.firmware_code}" in rack.emulators[-1].arguments
    assert spec.firmware_code.read_bytes() == image
    versions = {each.identity: each.version for each in service.firmware_inventory.get_members()}
    assert (versions[f"BIOS.{other.uuid}"], versions[f"BIOS.{spec.uuid}"]) == ("1.0.0", "2.0")


@pytest.mark.parametrize(
    ("spoil", "phrase"),
    [
        (lambda good: b"<html>", "not UEFI firmware"),
        (lambda good: good[: len(good) // 2], "cut short"),
        (lambda good: good[:999] + bytes([good[999] ^ 1]) + good[1000:], "damaged"),
        (lambda good: good * 2, "larger than"),
        (lambda good: host.FIRMWARE_CODE.read_bytes(), "no label"),
        (lambda good: firmware.build("2", Hardware(secure_boot=True)), "not for this board"),
        (lambda good: None, "answered 404"),
    ],
)
def test_a_bad_image_fails_its_task(rack, publish, spoil, phrase):
    spec = rack.add()
    url = publish("bios.fd", spoil(firmware.build("2", spec.hardware)))
    task = rack.root().get_update_service().simple_update(url).get_task()
    assert task.task_state == TaskState.EXCEPTION
    assert phrase in task.messages[0].message
    rack.system(spec).reset_system(ResetType.ON)
    assert f"file={host.FIRMWARE_CODE}" in rack.emulators[-1].arguments


def test_bios_settings_wait_for_a_boot_and_can_be_reset(rack):
    spec = rack.add()
    system = rack.system(spec)
    wanted = {"SvmMode": "Disabled", "Hpet": "Disabled", "AssetTag": "a,serial=b"}
    factory = system.bios.attributes
    system.bios.set_attributes(wanted, apply_time=ApplyTime.ON_RESET)
    staged = rack.system(spec).bios
    assert (staged.attributes, staged.pending_attributes) == (factory, wanted)

    system.reset_system(ResetType.ON)
    applied = rack.system(spec).bios
    assert (applied.attributes, applied.pending_attributes) == (wanted, {})
    for option in (",-svm", "hpet=off", "asset=a,,serial=b"):
        assert option in rack.emulators[-1].arguments
    applied.reset_bios()
    system.reset_system(ResetType.FORCE_RESTART)
    assert rack.system(spec).bios.attributes == factory
    entries = applied.get_attribute_registry().registry_entries.attributes
    assert {entry.name: entry.default_value for entry in entries} == factory


@pytest.mark.parametrize("bad", [{"Turbo": "On"}, {"SvmMode": 1}, {"AssetTag": "a\nb"}])
def test_one_bad_setting_refuses_them_all(rack, bad):
    spec = rack.add()
    with pytest.raises(BadRequestError, match=next(iter(bad))):
        rack.system(spec).bios.set_attributes({"Hpet": "Disabled"} | bad)
    assert rack.system(spec).bios.pending_attributes == {}


def storage_of(rack, spec):
    return rack.system(spec).storage.get_members()[0]


def volume(storage, level, *drives, **more):
    links = [{"@odata.id": f"{storage.path}/Drives/{name}"} for name in drives]
    return {"RAIDType": level, "Links": {"Drives": links}, **more}


def test_a_volume_takes_the_place_of_its_drives(rack):
    spec = rack.add(**FOUR_DISKS)
    system, storage = rack.system(spec), storage_of(rack, spec)
    made = storage.volumes.create(volume(storage, "RAID5", "disk0", "root", "disk2"))
    assert made.capacity_bytes == spec.disk.stat().st_size == 2 * GIB
    system.reset_system(ResetType.ON)
    attached = [drive for drive in spec.drives if drive.file.name in rack.emulators[-1].arguments]
    assert [drive.name for drive in attached] == ["root", "disk3"]

    with pytest.raises(BadRequestError, match="OnReset"):
        made.delete(apply_time=ApplyTime.IMMEDIATE)
    monitor = made.delete(apply_time=ApplyTime.ON_RESET)
    assert monitor.check_is_processing
    assert spec.disk.stat().st_size == 2 * GIB
    system.reset_system(ResetType.FORCE_RESTART)
    assert not monitor.check_is_processing
    assert spec.disk.stat().st_size == GIB
    assert all(drive.file.name in rack.emulators[-1].arguments for drive in spec.drives)


@pytest.mark.parametrize(
    ("arguments", "more", "phrase"),
    [
        (("RAID1", "root"), {}, "needs 2 drives"),
        (("RAID1", "root", "root"), {}, "needs 2 drives"),
        (("RAID7", "root"), {}, "no level"),
        (("RAID0", "disk9"), {}, "must link to drives"),
        (("RAID0", "root", "disk3"), {}, "disk3 is in a volume"),
        (("RAID1", "root", "disk2"), {"CapacityBytes": 2 * GIB}, f"to {GIB} bytes"),
    ],
)
def test_an_impossible_volume_is_refused(rack, arguments, more, phrase):
    storage = storage_of(rack, rack.add(**FOUR_DISKS))
    storage.volumes.create(volume(storage, "RAID0", "disk3"), apply_time=ApplyTime.ON_RESET)
    with pytest.raises(BadRequestError, match=phrase):
        storage.volumes.create(volume(storage, *arguments, **more))


def test_inventory(rack):
    system = rack.system(rack.add(cpus=3, memory_mib=2048, disks_after=(Disk(GIB, "nvme"),)))
    assert system.processors.summary == (3, sushy.ProcessorArchitecture.X86)
    assert system.memory_summary.size_gib == 2
    assert list(system.ethernet_interfaces.summary) == ["52:54:00:4d:00:0a", "52:54:00:4e:00:0a"]
    assert system.storage.drives_sizes_bytes == [GIB, 4 * GIB]
    assert system.chassis[0].serial_number == system.serial_number
