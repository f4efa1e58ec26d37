"""What Ironic does through sushy and the lab's BMC: states, NMI, firmware updates and quirks."""

import pytest

from lostwax_lab import wait
from lostwax_lab.bmc.quirks import Quirk
from lostwax_lab.errors import DeployError
from lostwax_lab.guests.ironic_agent import MEMORY_MIB
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine import firmware
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import GIB, MIB, Hardware

from . import guest, media, neighbour, osc

SMALL = {"cpus": 1, "disk_bytes": 320 * MIB}
SURVIVABLE = (
    Quirk.REQUIRE_ETAG,
    Quirk.EXTRA_RESET,
    Quirk.SLOW_POWER_OFF,
    Quirk.MEDIA_UNDER_SYSTEMS,
)


def inventory(node):
    listed = node.lab.ironic.get(f"/v1/nodes/{node.spec.uuid}/firmware")["firmware"]
    return {each["component"]: each for each in listed}


def firmware_update(node, version):
    """An image, and the step that flashes it."""
    image = firmware.build(version, node.spec.hardware)
    path = node.lab.state.run / f"bios-{version}.fd"
    path.write_bytes(image)
    settings = [{"component": "bios", "url": node.lab.publish(path, path.name)}]
    return image, {"interface": "firmware", "step": "update", "args": {"settings": settings}}


def assert_runs(node, image, version):
    """The CPU starts at the top of 4 GiB, so the image must end there."""
    dump = node.spec.folder / "flash"
    where = {"val": 4 * GIB - len(image), "size": len(image), "filename": str(dump)}
    node.ask_emulator("pmemsave", where)
    assert guest.sha256(dump.read_bytes()) == guest.sha256(image)
    bios = inventory(node)["bios"]
    assert (bios["initial_version"], bios["current_version"]) == (firmware.FACTORY_VERSION, version)


def set_power(node, state):
    node.lab.ironic.change("PUT", node.spec.uuid, "/states/power", {"target": state})
    wait.until(lambda: not node.record()["target_power_state"], state, BOOT_TIMEOUT)
    assert (node.record()["power_state"], node.record()["last_error"]) == (state, None)


def assert_nmi_arrives(instance):
    def count():
        return int(instance.run("awk '/NMI:/ {print $2}' /proc/interrupts"))

    before = count()
    osc.run(instance.node, "baremetal", "node", "inject", "nmi")
    assert wait.until(lambda: count() - before, "the guest to count an NMI", timeout=60) == 1


def test_secure_boot_and_firmware_show_on_the_node(lab, rack):
    node = rack("inventory", Hardware(**SMALL, secure_boot=True), firmware_interface="redfish")
    assert (node.record()["boot_mode"], node.record()["secure_boot"]) == ("uefi", True)
    versions = {name: each["current_version"] for name, each in inventory(node).items()}
    manager = node.bmc.get(f"/redfish/v1/Managers/{node.spec.uuid}")
    assert versions == {"bios": firmware.FACTORY_VERSION, "bmc": manager["FirmwareVersion"]}

    lab.ironic.change("PUT", node.spec.uuid, "/states/secure_boot", {"target": False})
    wait.until(lambda: node.record()["secure_boot"] is False, "Secure Boot to show as off", 120)
    assert node.bmc.secure_boot()["SecureBootEnable"] is False


@pytest.mark.full
@pytest.mark.parametrize(
    ("quirk", "reported"),
    [(Quirk.IGNORE_OVERRIDE, "no override"), (Quirk.OVERRIDE_ONCE, "cdrom once")],
)
def test_an_override_that_is_not_kept_fails_before_power_on(rack, small, quirk, reported):
    node = rack(quirk, Hardware(**SMALL, bmc_quirks=(quirk,)))
    with pytest.raises(DeployError, match=f"but reports {reported}"):
        Instance.deploy(node, small).wait_until_active()
    assert not node.spec.power_on_stamp.exists()
    assert not media.published(node)


@pytest.mark.full
class TestBehindABmcWithQuirks:
    """One instance, whose BMC also wants a session. The tests stand in the order of its life."""

    @pytest.fixture(scope="class")
    def listener(self, lab):
        with neighbour.plugged_in() as listener:
            yield listener

    @pytest.fixture(scope="class")
    def instance(self, rack, small, listener):
        node = rack(
            "quirks",
            Hardware(**SMALL, bmc_login=True, bmc_quirks=SURVIVABLE),
            firmware_interface="redfish",
            driver_info={"redfish_auth_type": "session"},
        )
        instance = Instance.deploy(node, small, background_copy=False)
        instance.wait_for_login()
        return instance

    def test_the_key_on_the_virtual_cd_is_secret(self, instance, listener):
        assert "/Systems/" in instance.node.bmc.media()["@odata.id"]
        neighbour.assert_key_is_secret(instance, listener)

    def test_an_nmi_passes_through_the_hypervisor(self, instance):
        assert_nmi_arrives(instance)
        guest.assert_every_cpu(instance, virtualized=True)

    def test_a_service_step_updates_the_firmware_mid_copy(self, lab, instance):
        node, written = instance.node, guest.write_random(instance, "/root/kept", MIB)
        image, step = firmware_update(node, "2.0.0")
        console = node.console.from_now()
        lab.ironic.provision(node.spec.uuid, "service", service_steps=[step])
        lab.ironic.wait_for_state(node.spec.uuid, "active", BOOT_TIMEOUT)
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)

        assert_runs(node, image, "2.0.0")
        assert instance.run("cat /sys/class/dmi/id/bios_version") == "2.0.0"
        guest.assert_every_cpu(instance, virtualized=True)
        guest.assert_mid_copy(instance)
        assert guest.checksum(instance, "/root/kept") == written

    def test_the_hypervisor_leaves_and_its_key_goes(self, instance):
        key = media.key(instance)
        instance.set_background_copy(True)
        instance.wait_until_left()
        neighbour.assert_key_is_gone(instance, key)
        assert not instance.node.bmc.media()["Inserted"]
        assert_nmi_arrives(instance)

    def test_after_a_slow_power_off_the_disk_boots(self, instance):
        node = instance.node
        set_power(node, "power off")
        assert not node.bmc.powered()
        console = node.console.from_now()
        set_power(node, "power on")
        console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        assert not console.lines_with("lostwax:")
        guest.assert_every_cpu(instance, virtualized=False)


@pytest.mark.full
@pytest.mark.usefixtures("agent")
def test_a_clean_step_updates_the_firmware(lab, rack):
    """Ironic boots its agent first, though the step needs only the BMC."""
    node = rack("flashed", Hardware(**SMALL, memory_mib=MEMORY_MIB), firmware_interface="redfish")
    uuid, (image, step) = node.spec.uuid, firmware_update(node, "3.0.0")
    node.use_agent(iso=True)
    lab.ironic.provision(uuid, "manage")
    lab.ironic.wait_for_state(uuid, "manageable")
    lab.ironic.provision(uuid, "clean", clean_steps=[step])
    lab.ironic.wait_for_state(uuid, "manageable", 2 * BOOT_TIMEOUT)

    set_power(node, "power on")
    assert_runs(node, image, "3.0.0")
    lab.ironic.provision(uuid, "provide")
    lab.ironic.wait_for_state(uuid, "available")
