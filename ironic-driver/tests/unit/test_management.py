import pytest

from lostwax_ironic import record
from lostwax_ironic.errors import CopyInProgress, MediaInUse
from lostwax_ironic.record_types import Phase


def test_the_list_of_virtual_media_does_not_give_the_url_away(copying, task):
    [drive] = task.driver.management.get_virtual_media(task)
    assert drive["image"] == f"http://conductor.test/lostwax/{task.node.uuid}-***.iso"


def test_the_hypervisor_stays_in_the_boot_path(copying, task, bmc):
    management, url = task.driver.management, bmc.cd.image
    with pytest.raises(MediaInUse):
        management.attach_virtual_media(task, "cdrom", "http://images.test/tools.iso")
    for devices in (None, ["floppy", "cdrom"]):
        with pytest.raises(MediaInUse):
            management.detach_virtual_media(task, devices)
    with pytest.raises(CopyInProgress):
        management.set_boot_device(task, "disk", persistent=True)
    management.detach_virtual_media(task, ["floppy"])
    assert (bmc.cd.image, bmc.override) == (url, ("Cd", "Continuous"))

    record.set_phase(task.node, Phase.COMPLETE)
    management.attach_virtual_media(task, "cdrom", "http://images.test/tools.iso")
    assert management.get_virtual_media(task)[0]["image"] == "http://images.test/tools.iso"
    management.detach_virtual_media(task)
    assert management.get_virtual_media(task)[0]["image"] is None
