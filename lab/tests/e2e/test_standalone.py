"""Deploying with `lostwax-images` alone, from its ISO and from its iPXE script."""

import json
import shutil
from dataclasses import replace

import pytest

from lostwax_ironic import iso
from lostwax_lab import paths, standalone, wait
from lostwax_lab.instance import BOOT_TIMEOUT, LEAVE_TIMEOUT
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.migration.resident import Resident
from lostwax_lab.network import MANAGEMENT, TENANT, WIRE_ADDRESS
from lostwax_lab.rack.router import routed

from . import disks, media

pytestmark = pytest.mark.full

HARDWARE = Hardware(disk_bytes=320 * MIB)
MEDIATED = replace(HARDWARE, cpus=1, tenant_nic="e1000e")
USB_CLASS = "0x0c03"


def images(node, *arguments):
    store = ("--store", node.lab.state.store, "--json")
    return json.loads(disks.tool(paths.image_service(), *store, *arguments))


def deploy(node, image, *options, mac=None):
    images(node, "import", image, "--name", node.name)
    where = ("--mac", mac or MANAGEMENT.mac(node.spec.slot), "--service", WIRE_ADDRESS)
    return images(node, "deploy", node.name, *where, *options)["id"]


def boot(node, disc):
    media.swap(node, disc)
    node.bmc.set_override("Cd", "Continuous")
    node.bmc.reset("On")
    node.console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)


def log_in(node, image, folder, *options, mac=None):
    """Deploys with the lab's config drive."""
    drive, disc = folder / "drive.iso", folder / "boot.iso"
    drive.write_bytes(standalone.config_drive_image(node))
    deployment = deploy(node, image.path, "--config-drive", drive, "--iso", disc, *options, mac=mac)
    boot(node, disc.read_bytes())
    instance = Resident(node, deployment, node.console)
    instance.wait_for_ssh()
    return instance


def boot_to_the_end(node, deployment, disc):
    """The media stay first in the boot order, and once the hypervisor has left they do no harm."""
    boot(node, disc)
    assert all(node.virtualized())
    assert images(node, "release", deployment, "--wait")["completed"]
    wait.until(lambda: not any(node.virtualized()), "every CPU to leave", LEAVE_TIMEOUT)
    listed = {each["id"]: each for each in images(node, "deployments")["deployments"]}
    assert listed[deployment]["state"] == "revoked"

    node.shut_down(BOOT_TIMEOUT)
    console = node.console.from_now()
    node.bmc.reset("On")
    console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
    assert console.lines_with("the deployment is over")
    assert not any(node.virtualized())


def test_an_image_with_an_mbr_from_the_iso(rack, small, tmp_path):
    image = tmp_path / "mbr.raw"
    disks.tool("cp", "--sparse=always", small.path, image)
    disks.tool("sgdisk", "--gpttombr", "1:2", image)
    node = rack("mbr", HARDWARE)
    deployment = deploy(node, image, "--iso", tmp_path / "boot.iso")
    boot_to_the_end(node, deployment, (tmp_path / "boot.iso").read_bytes())

    assert disks.table_signatures(node.spec.disk) == {"mbr"}
    table = json.loads(disks.tool("sfdisk", "--json", node.spec.disk))["partitiontable"]
    assert [each["type"] for each in table["partitions"]] == ["ef", "83", "da"]


def test_the_ipxe_script(rack, small, ipxe, tmp_path):
    node = rack("ipxe", HARDWARE)
    served = tmp_path / "tftp"
    served.mkdir()
    shutil.copy(paths.hypervisor(), served)
    deployment = deploy(node, small.path, "--ipxe", served / "boot.ipxe")
    (served / "boot.ipxe").chmod(0o644)  # dnsmasq serves only what all may read.
    tftp = ("--enable-tftp", f"--tftp-root={served}", "--dhcp-boot=boot.ipxe")
    with routed(MANAGEMENT.port(node.spec.slot), tmp_path / "leases", *tftp):
        # Any UEFI program can take the hypervisor's place on these media.
        boot_to_the_end(node, deployment, iso.build(ipxe, ""))


def test_a_shared_nic_with_the_other_cable_pulled(rack, light, tmp_path):
    node = rack("sharing", MEDIATED)
    MANAGEMENT.set_forwarding(node.spec.slot, False)
    address = f"{TENANT.subnet[5]}/{TENANT.subnet.prefixlen}"
    options = ("--share-nic", "--address", address, "--gateway", str(TENANT.rack_address))
    instance = log_in(node, light, tmp_path, *options, mac=node.tenant_mac)
    assert all(node.virtualized())
    assert images(node, "release", instance.id, "--wait")["completed"]
    instance.wait_until_left()
    assert instance.run("hostname") == node.name


def test_a_fence_and_hidden_devices(rack, light, tmp_path):
    node = rack("fencing", MEDIATED)
    rules = tmp_path / "rules.json"
    allowed = {"addresses": [str(node.tenant_address)], "networks": [str(TENANT.rack_address)]}
    rules.write_text(json.dumps(allowed))
    instance = log_in(node, light, tmp_path, "--fence", rules, "--hide", "usb,vga")
    assert USB_CLASS not in instance.run("cat /sys/bus/pci/devices/*/class")

    def drops():
        return sum(images(node, "fence", instance.id)["drops"].values())

    before = drops()
    assert instance.attempt(f"ping -c 1 -W 3 {TENANT.subnet[3]}").returncode
    wait.until(lambda: drops() > before, "the fence to report a drop", 60)
    images(node, "revoke", instance.id)
