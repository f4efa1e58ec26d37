import re
import tarfile

import pytest

from lostwax_lab.guests import disk
from lostwax_lab.guests.commands import run

SIZE = 128 * disk.MIB


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    work = tmp_path_factory.mktemp("with space")
    (work / "esp/EFI/BOOT").mkdir(parents=True)
    (work / "esp/EFI/BOOT/BOOTX64.EFI").write_text("loader")

    with tarfile.open(work / "system.tar", "w") as tar:
        etc = tarfile.TarInfo("etc")
        etc.type, etc.mode = tarfile.DIRTYPE, 0o751
        setuid = tarfile.TarInfo("setuid")
        setuid.mode, setuid.uid, setuid.gid = 0o4755, 12, 34
        for member in (etc, setuid, tarfile.TarInfo("etc/hostname")):
            tar.addfile(member)

    (work / "settings/etc").mkdir(parents=True)
    (work / "settings/etc/hostname").write_text("upper")
    (work / "settings/etc/hostname").chmod(0o660)
    layers = [work / "system.tar", disk.pack(work / "settings", work / "settings.tar")]
    disk.assemble(work / "disk.raw", SIZE, work / "esp", layers, work)
    return work / "disk.raw"


def root(image):
    return f"{image}?offset={disk.ROOT_START}"


def mode_and_owner(image, path):
    stat = run("debugfs", "-R", f"stat {path}", root(image)).decode()
    mode, user, group = re.search(r"Mode: +(\d+).*User: +(\d+) +Group: +(\d+)", stat, re.S).groups()
    return int(mode, 8), int(user), int(group)


def test_the_table_is_valid_and_the_file_system_fills_the_last_partition(image):
    assert b"No problems found" in run("sgdisk", "--verify", image)
    sectors = int(re.search(rb"size: (\d+) sectors", run("sgdisk", "--info=2", image))[1])
    blocks = int(re.search(rb"\d+/(\d+) blocks", run("e2fsck", "-fn", root(image)))[1])
    assert blocks * 4096 == sectors * disk.SECTOR


def test_the_loader_is_on_the_fallback_path(image):
    volume = f"{image}@@{disk.ESP_START}"
    assert run("mtype", "-i", volume, "::EFI/BOOT/BOOTX64.EFI") == b"loader"


def test_a_layer_keeps_its_owners_and_modes(image):
    assert mode_and_owner(image, "/setuid") == (0o4755, 12, 34)


def test_a_packed_layer_replaces_files_but_not_folders(image):
    assert run("debugfs", "-R", "cat /etc/hostname", root(image)) == b"upper"
    assert mode_and_owner(image, "/etc/hostname") == (0o644, 0, 0)
    assert mode_and_owner(image, "/etc") == (0o751, 0, 0)


def test_unused_space_is_holes(image):
    assert image.stat().st_size == SIZE
    assert image.stat().st_blocks * 512 < SIZE // 16


def test_a_disk_can_have_4096_byte_sectors(image, tmp_path):
    native = tmp_path / "4kn.raw"
    disk.assemble(native, SIZE, image.parent / "esp", [], tmp_path, sector=4096)
    listing = run("fdisk", "--sector-size=4096", "--list", "--output=Start", native)
    assert b"Disklabel type: gpt" in listing
    assert [int(start) * 4096 for start in listing.split()[-2:]] == [
        disk.ESP_START,
        disk.ROOT_START,
    ]
    assert b"sector size: 4096" in run("minfo", "-i", f"{native}@@{disk.ESP_START}")
