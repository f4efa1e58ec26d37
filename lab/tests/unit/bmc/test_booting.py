"""Power, overrides and media, and the quirks in them."""

import pytest
import requests
import sushy
from sushy import BootSource, BootSourceOverrideEnabled as Enabled, ResetType

from lostwax_lab import wait
from lostwax_lab.bmc import quirks
from lostwax_lab.errors import LabError
from lostwax_lab.machine import variables
from lostwax_lab.machine.storage import CDROM, DISK
from lostwax_lab.machine.variables import Name


def fresh(resource):
    resource.refresh()
    return resource


def first_option(spec):
    store = variables.load(spec.firmware_vars)
    number = int.from_bytes(store[Name("BootOrder")].data[:2], "little")
    return store[Name(f"Boot{number:04X}")].data


def test_resets_reach_the_machine(rack):
    system = rack.system(rack.add())
    system.reset_system(ResetType.ON)
    assert fresh(system).power_state == sushy.PowerState.ON
    for kind in (ResetType.NMI, ResetType.GRACEFUL_SHUTDOWN, ResetType.FORCE_RESTART):
        system.reset_system(kind)
    [emulator] = rack.emulators
    assert emulator.commands[-3:] == ["inject-nmi", "system_powerdown", "system_reset"]
    system.reset_system(ResetType.FORCE_OFF)
    assert fresh(system).power_state == sushy.PowerState.OFF


def test_the_network_option_follows_the_override_at_the_guests_own_reboot(rack):
    spec = rack.add(network_boot=True)
    system = rack.system(spec)
    system.set_system_boot_options(BootSource.UEFI_HTTP, Enabled.ONCE, None, "http://x/a.iso")
    assert fresh(system).boot.http_boot_uri == "http://x/a.iso"
    system.reset_system(ResetType.ON)
    assert b"http://x/a.iso" in first_option(spec)
    assert rack.emulators[0].boots == [[]]
    assert fresh(system).boot.enabled == Enabled.DISABLED

    system.set_system_boot_options(BootSource.PXE, Enabled.CONTINUOUS)
    rack.emulators[0].execute("system_reset")
    wait.until(lambda: rack.emulators[1:], "another emulator", 60, 0.01)
    assert "PXE".encode("utf-16-le") in first_option(spec)
    assert fresh(system).power_state == sushy.PowerState.ON


@pytest.mark.parametrize("uri", ["ftp://x/a.iso", "http://x/a b", f"http://{'x' * 1001}", 7])
def test_a_uri_that_the_firmware_cannot_take_is_refused(rack, uri):
    system = rack.system(rack.add(network_boot=True))
    with pytest.raises(sushy.exceptions.BadRequestError, match="HttpBootUri must be"):
        system.set_system_boot_options(BootSource.UEFI_HTTP, http_boot_uri=uri)


def test_require_etag(rack):
    system = rack.system(rack.add(bmc_quirks=("require-etag",)))
    url, patch = rack.url + system.path, {"Boot": {"BootSourceOverrideTarget": "Hdd"}}
    stale = {"If-Match": requests.get(url).headers["ETag"]}
    assert requests.patch(url, json=patch).status_code == 428
    system.set_system_boot_options(BootSource.CD, Enabled.ONCE)
    assert requests.patch(url, json=patch, headers=stale).status_code == 412
    assert fresh(system).boot.target == BootSource.CD


@pytest.mark.parametrize(
    ("quirk", "asked", "shown", "booted"),
    [
        ((), Enabled.ONCE, Enabled.ONCE, [CDROM, DISK]),
        (("ignore-override",), Enabled.CONTINUOUS, Enabled.DISABLED, [DISK]),
        (("override-once",), Enabled.CONTINUOUS, Enabled.ONCE, [CDROM, DISK]),
        (("extra-reset",), Enabled.ONCE, Enabled.ONCE, [DISK]),
        (("extra-reset",), Enabled.CONTINUOUS, Enabled.CONTINUOUS, [CDROM, DISK]),
    ],
)
def test_quirks_of_the_override(rack, quirk, asked, shown, booted):
    system = rack.system(rack.add(bmc_quirks=quirk))
    system.set_system_boot_options(BootSource.CD, asked)
    assert fresh(system).boot.enabled == shown
    system.reset_system(ResetType.ON)
    assert rack.emulators[0].boots == [booted]


def test_slow_power_off(rack, monkeypatch):
    system = rack.system(rack.add(bmc_quirks=("slow-power-off",)))
    system.reset_system(ResetType.ON)
    monkeypatch.setattr(quirks, "SLOW_POWER_OFF_SECONDS", 3600)
    system.reset_system(ResetType.FORCE_OFF)
    assert fresh(system).power_state == sushy.PowerState.ON
    monkeypatch.setattr(quirks, "SLOW_POWER_OFF_SECONDS", 0)
    system.reset_system(ResetType.FORCE_OFF)
    wait.until(lambda: fresh(system).power_state == sushy.PowerState.OFF, "power-off", 60, 0.01)


@pytest.mark.parametrize(
    ("quirk", "ids"),
    [
        ([], ["Cd", "Cd"]),
        (["media-under-systems"], ["EXT1", None]),
        (["media-under-managers"], [None, "2"]),
    ],
)
def test_media_are_found_by_their_links(rack, publish, quirk, ids):
    spec = rack.add()
    [manager] = rack.system(spec).managers
    requests.patch(rack.url + manager.path, json={"Oem": {"Lostwax": {"Quirks": quirk}}})
    drives = [
        parent.virtual_media.get_members()[0] if "VirtualMedia" in parent.json else None
        for parent in (rack.system(spec), fresh(manager))
    ]
    assert [drive and drive.identity for drive in drives] == ids

    drive = next(filter(None, drives))
    drive.insert_media(url := publish("a.iso", b"disc"))
    with pytest.raises(sushy.exceptions.BadRequestError, match="answered 404"):
        drive.insert_media(publish("b.iso", None))
    assert (fresh(drive).inserted, drive.image, spec.media.read_bytes()) == (True, url, b"disc")
    drive.eject_media()
    assert not fresh(drive).inserted
    assert not spec.media.exists()


def test_quirks_are_read_as_people_type_them():
    assert quirks.parse(["Extra_Reset"]) == {quirks.Quirk.EXTRA_RESET}
    with pytest.raises(LabError, match="There are: require-etag"):
        quirks.parse(["sulk"])
    with pytest.raises(LabError, match="Pick one"):
        quirks.parse(["media-under-systems", "media-under-managers"])


def test_a_node_that_is_racked_again_starts_afresh(rack):
    spec = rack.add()
    rack.system(spec).set_system_boot_options(BootSource.CD, Enabled.CONTINUOUS)
    spec.retire()
    spec.save()
    assert rack.system(spec).boot.enabled == Enabled.DISABLED
