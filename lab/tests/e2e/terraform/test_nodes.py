"""`lostwax_node`. No machine here is powered on, but for its firmware."""

import pytest

from lostwax_lab.guests.ironic_agent import MEMORY_MIB
from lostwax_lab.machine import firmware
from lostwax_lab.machine.hardware import MIB, Hardware

from ..test_redfish import firmware_update
from .steps import block, hardware_blocks, node_names, refusal, resource

IT = "lostwax_node.it"
SMALL = {"cpus": 1, "disk_bytes": 320 * MIB}


def fake(*macs, **arguments):
    ports = [block("port", mac=mac, management=mac == macs[0]) for mac in macs]
    return resource("node", "".join(ports), driver="fake-hardware", **arguments)


def ports(lab, name):
    listed = lab.ironic.get(f"/v1/ports/detail?node={name}")["ports"]
    return {port["address"]: port["pxe_enabled"] for port in listed}


def test_create_update_drift_import_and_destroy(lab, space, new_space):
    first, second, third = (f"02:00:00:00:00:0{digit}" for digit in "abc")
    kept = {"properties": {"cpus": 4}, "resource_class": "tiny"}
    space.write(
        fake(first.upper(), second, name="one", traits=["CUSTOM_A"], driver_info={"a": "1"}, **kept)
    )
    space.apply()
    node = lab.ironic.node("one")
    assert (node["provision_state"], node["traits"], node["extra"]) == (
        "available",
        ["CUSTOM_A"],
        {},
    )
    assert ports(lab, "one") == {first: True, second: False}
    assert space.plan() == {}

    lab.ironic.change("PUT", "one", "/traits/CUSTOM_LOSTWAX")
    lab.ironic.set_field("one", "properties/memory_mb", 512)
    assert space.plan() == {}

    changed = fake(
        *(third, second),
        name="two",
        traits=["CUSTOM_B"],
        root_device={"size": ">= 400"},
        interfaces={"vendor": "no-vendor"},
        power_state="on",
        maintenance=True,
        maintenance_reason="fans",
        **kept,
    )
    space.write(changed)
    assert space.plan() == {IT: "update"}
    space.apply()

    def assert_changed():
        now = lab.ironic.node("two")
        assert (now["uuid"], now["power_state"]) == (node["uuid"], "power on")
        assert sorted(now["traits"]) == ["CUSTOM_B", "CUSTOM_LOSTWAX"]
        assert now["properties"] == {
            "cpus": "4",
            "memory_mb": 512,
            "root_device": {"size": ">= 400"},
        }
        assert now["driver_info"] == {"lostwax_management_mac": third}
        assert (now["provision_state"], now["maintenance_reason"]) == ("available", "fans")
        assert ports(lab, "two") == {third: True, second: False}

    assert_changed()

    lab.ironic.change("DELETE", "two", "/maintenance")
    lab.ironic.change("DELETE", "two", "/traits/CUSTOM_B")
    lab.ironic.set_field("two", "properties/cpus", 2)
    lab.ironic.provision("two", "manage")
    lab.ironic.wait_for_state("two", "manageable")
    lab.ironic.request("POST", "/v1/ports", {"node_uuid": node["uuid"], "address": first})
    space.apply()
    assert_changed()

    other = new_space()
    other.write(changed)
    other.run("import", IT, "two")
    assert other.plan() == {}

    space.destroy()
    assert "two" not in node_names(lab)
    assert other.plan() == {IT: "create"}


def test_a_wrong_password_leaves_nothing_and_the_right_one_converges(lab, space, machine):
    node = machine("guarded", Hardware(**SMALL, bmc_login=True, secure_boot=True))
    user, password = node.spec.bmc_login

    def configure(secret, secure_boot):
        blocks = hardware_blocks(node, username=user, password=secret)
        space.write(resource("node", blocks, name=node.name, secure_boot=secure_boot))

    configure("wrong", secure_boot=False)
    assert "Its last_error: Failed to get power state" in refusal(space)
    assert (space.state(), node.name in node_names(lab)) == ({}, False)

    for secure_boot in (False, True):
        configure(password, secure_boot)
        assert password not in space.apply()
        assert node.bmc.secure_boot()["SecureBootEnable"] is secure_boot
        assert space.plan() == {}
    assert node.record()["provision_state"] == "available"
    space.destroy()


def test_a_node_that_is_somebody_elses_is_not_taken(lab, space, fake_node):
    uuid = fake_node("theirs")
    space.write(fake("02:00:00:00:00:0d", name="theirs"))
    assert "exists already: import it" in refusal(space)
    assert (space.state(), lab.ironic.node("theirs")["uuid"]) == ({}, uuid)


def test_a_node_with_an_instance_is_neither_destroyed_nor_powered_off(lab, space, new_space):
    space.write(fake("02:00:00:00:00:0e", name="let", power_state="off"))
    space.apply()
    tenant = new_space()
    tenant.write(resource("instance", name="web", node="let", image="any", power_state="on"))
    tenant.apply()

    assert space.plan() == {}
    assert "the node has an instance" in refusal(space, "destroy", "-auto-approve").lower()
    node = lab.ironic.node("let")
    assert (node["provision_state"], node["power_state"]) == ("active", "power on")
    tenant.destroy()
    space.destroy()


@pytest.mark.full
@pytest.mark.usefixtures("agent")
def test_wanted_firmware_is_flashed_once(lab, space, new_space, machine, agent):
    node = machine("reflashed", Hardware(**SMALL, memory_mib=MEMORY_MIB))
    (setting,) = firmware_update(node, "4.0.0")[1]["args"]["settings"]

    def configuration(version):
        blocks = hardware_blocks(node) + block("firmware", version=version, **setting)
        info = agent.driver_info(lab.publish, True)
        return resource("node", blocks, name=node.name, driver_info=info)

    space.write(configuration(firmware.FACTORY_VERSION))
    space.apply()
    assert not node.spec.power_on_stamp.exists()

    space.write(configuration("4.0.0"))
    space.apply()
    assert space.state()[IT]["firmware_versions"]["bios"] == "4.0.0"
    assert node.bmc.get(node.bmc.path)["BiosVersion"] == "4.0.0"
    assert node.record()["provision_state"] == "available"
    assert space.plan() == {}

    other = new_space()
    other.write(configuration("4.0.0"))
    other.run("import", IT, node.name)
    assert other.plan() == {}
    space.destroy()
