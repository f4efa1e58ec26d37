"""From a description of hardware to drives, and from a console to a report."""

import pytest

from lostwax_lab.checkup import Part, Report
from lostwax_lab.errors import LabError
from lostwax_lab.machine import qemu, storage
from lostwax_lab.machine.hardware import GIB, Disk, Hardware
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.paths import StateDir

SEVERAL = Hardware(
    controller="nvme",
    disks_before=(Disk(GIB, "nvme", 4096), Disk(GIB)),
    disks_after=(Disk(GIB, "ide"), Disk(GIB)),
)


def test_each_disk_has_its_own_place_file_and_name(tmp_path):
    spec = NodeSpec(tmp_path, 7, SEVERAL)
    places = [(drive.disk.controller, drive.unit) for drive in spec.drives]
    assert places == [("nvme", 0), ("ahci", 0), ("nvme", 1), ("ide", 0), ("ahci", 1)]
    assert (spec.root_drive.file, spec.root_drive.unit) == (spec.disk, 1)
    assert len({drive.file for drive in spec.drives}) == len(places)
    assert len({drive.wwn for drive in spec.drives}) == len(places)


def test_several_disks_are_saved_and_loaded(tmp_path):
    state = StateDir(tmp_path)
    spec = NodeSpec(state.nodes / "one", 0, SEVERAL)
    spec.folder.mkdir(parents=True)
    spec.save()
    assert NodeSpec.load_all(state) == [spec]


@pytest.mark.parametrize(
    ("hardware", "phrase"),
    [
        (Hardware(controller="ide", disks_after=(Disk(GIB, "ide"),) * 4), "takes 4 disks, not 5"),
        (Hardware(nic="abacus"), "has no abacus NIC"),
    ],
)
def test_what_the_emulator_lacks_is_refused(hardware, phrase):
    with pytest.raises(LabError, match=phrase):
        qemu.check(hardware)


def test_a_report_is_read_once_it_is_whole():
    lines = (
        "lostwax: check: nic 8086:10d3 at 00:03.0: supported\n"
        "lostwax: check: cpu AMD (EPYC): not supported (no AMD-V (SVM): turn it on)\n"
    )
    assert Report.parse(lines) is None
    assert Report.parse(lines + "lostwax: check: this machine is not supported\n") == Report(
        supported=False,
        parts=[
            Part("nic", "8086:10d3 at 00:03.0", True, None),
            Part("cpu", "AMD (EPYC)", False, "no AMD-V (SVM): turn it on"),
        ],
    )


@pytest.mark.parametrize(
    ("controller", "hidden"), [("ahci", "usb"), ("nvme", "00:1f.2"), ("ide", "00:05.0")]
)
def test_the_virtual_cds_controller_is_named(controller, hidden):
    assert storage.virtual_cd_controller(Hardware(controller=controller)) == hidden
