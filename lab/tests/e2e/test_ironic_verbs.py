"""What an operator does to a node while a hypervisor runs on it. The tests stand in order."""

import pytest
from openstack.baremetal import configdrive

from lostwax_lab import wait
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, Instance, config_drive
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB, Hardware

from . import disks, guest

pytestmark = pytest.mark.full

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def power(instance, target, reached):
    node = instance.node
    node.lab.ironic.change("PUT", node.spec.uuid, "/states/power", {"target": target})

    def done():
        record = node.record()
        return record["power_state"] == reached and not record["reservation"]

    wait.until(done, f"the node's {target}", BOOT_TIMEOUT)


def power_cycle(instance):
    power(instance, "power off", "power off")
    assert not instance.node.bmc.powered()
    console = instance.console.from_now()
    power(instance, "power on", "power on")
    console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)


def delete_and_adopt(instance):
    ironic, uuid = instance.node.lab.ironic, instance.node.spec.uuid
    record, boot = instance.node.record(), instance.run(BOOT_ID)
    ports = ironic.get(f"/v1/nodes/{uuid}/ports?fields=address,pxe_enabled")["ports"]
    ironic.change("PUT", uuid, "/maintenance", {})
    ironic.change("DELETE", uuid)

    fields = {name: record[name] for name in ("uuid", "name", "driver", "driver_info", "extra")}
    ironic.request("POST", "/v1/nodes", {**fields, "deploy_interface": "autodetect"})
    for port in ports:
        fields = {name: port[name] for name in ("address", "pxe_enabled")}
        ironic.request("POST", "/v1/ports", {"node_uuid": uuid, **fields})
    copy = record["instance_info"]["lostwax_background_copy"]
    ironic.set_field(uuid, "instance_info/lostwax_background_copy", copy)
    for verb, state in (("manage", "manageable"), ("adopt", "active")):
        ironic.provision(uuid, verb)
        ironic.wait_for_state(uuid, state)

    assert Instance(instance.node).id == instance.id
    assert instance.run(BOOT_ID) == boot


def packed_drive(node, hostname):
    """A gzipped ISO in base64, as `openstack baremetal node deploy --config-drive DIR` sends."""
    drive = config_drive(node, hostname)
    return configdrive.build(drive["meta_data"], network_data=drive["network_data"])


def assert_ended(instance):
    bmc = instance.node.bmc
    assert instance.status()["state"] == "revoked"
    assert (bmc.powered(), bmc.media()["Inserted"]) == (False, False)


@pytest.fixture(scope="module")
def node(lab):
    node = lab.add_node("verbs", Hardware(cpus=1, memory_mib=512, disk_bytes=512 * MIB))
    disks.fill_with_garbage(node.spec.disk)
    yield node
    node.remove()


def test_an_abort_ends_a_deployment_that_has_begun_to_write(lab, node, small, tmp_path):
    # The boot loader waits at its menu, and so does Ironic.
    disks.with_line(small.path, tmp_path / "menu.raw", "loader/loader.conf", "timeout menu-force")
    instance = Instance.deploy(node, Image.read(tmp_path / "menu.raw"), background_copy=False)
    wait.until(lambda: instance.status()["state"] == "streaming", "the hypervisor", BOOT_TIMEOUT, 1)
    lab.ironic.provision(node.spec.uuid, "abort")
    assert "aborted" in lab.ironic.wait_for_state(node.spec.uuid, "deploy failed")["last_error"]
    assert_ended(instance)


@pytest.fixture(scope="module")
def first(lab, node, small, tmp_path_factory):
    file = tmp_path_factory.mktemp("drives") / "first"
    file.write_text(packed_drive(node, "first"))
    url = lab.publish(file, "first-drive")
    instance = Instance.deploy(node, small, drive=url, background_copy=False)
    instance.wait_for_login()
    return instance


def test_a_config_drive_comes_from_a_url(first):
    assert first.run("hostname") == "first"


def test_a_copy_outlives_its_nodes_record_and_a_power_cycle(first):
    written = guest.write_random(first, "/root/kept", MIB)
    delete_and_adopt(first)
    power_cycle(first)
    guest.assert_mid_copy(first)
    assert guest.checksum(first, "/root/kept") == written


@pytest.fixture(scope="module")
def second(node, small, first):
    instance = Instance.deploy(
        node,
        small,
        verb="rebuild",
        drive=packed_drive(node, "second"),
        background_copy=False,
        image_source=f"lostwax://{first.status()['image']}",
    )
    instance.wait_for_login()
    return instance


def test_a_rebuild_mid_copy_starts_afresh(first, second):
    assert first.status()["state"] == "revoked"
    assert second.run("hostname; ls /root") == "second"


def test_an_undeploy_mid_copy_leaves_nothing(node, second):
    guest.assert_mid_copy(second)
    node.undeploy()
    assert_ended(second)
    record = node.record()
    assert record["deploy_interface"] == "autodetect"
    assert [name for name in record["driver_internal_info"] if name.startswith("lostwax")] == []
