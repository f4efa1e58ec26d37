"""Deploying with `lostwax-images` alone, from its ISO and from its iPXE script."""

import json
import shutil

import pytest

from lostwax_ironic import iso
from lostwax_lab import paths, wait
from lostwax_lab.instance import BOOT_TIMEOUT, LEAVE_TIMEOUT
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.network import MANAGEMENT, WIRE_ADDRESS
from lostwax_lab.rack.router import routed

from . import disks, media

pytestmark = pytest.mark.full

HARDWARE = Hardware(disk_bytes=320 * MIB)


def images(node, *arguments):
    store = ("--store", node.lab.state.store, "--json")
    return json.loads(disks.tool(paths.image_service(), *store, *arguments))


def deploy(node, image, *options):
    images(node, "import", image, "--name", node.name)
    where = ("--mac", MANAGEMENT.mac(node.spec.slot), "--service", WIRE_ADDRESS)
    return images(node, "deploy", node.name, *where, *options)["id"]


def boot_to_the_end(node, deployment, disc):
    """The media stay first in the boot order, and once the hypervisor has left they do no harm."""
    media.swap(node, disc)
    node.bmc.set_override("Cd", "Continuous")
    node.bmc.reset("On")
    node.console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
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
