"""A node that Lostwax cannot stream is deployed by Ironic's agent, in the same request."""

import pytest

from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.hardware import GIB, Hardware

from . import disks, guest

pytestmark = pytest.mark.full


@pytest.fixture
def node(lab, agent):
    # The agent passes over disks of less than 4 GiB.
    hardware = Hardware(controller="virtio-blk-pci", memory_mib=2048, cpus=1, disk_bytes=5 * GIB)
    node = lab.add_node("mixed", hardware, deploy_interface="autodetect")
    node.use_agent(iso=True)
    yield node
    node.remove()


@pytest.fixture
def image(small, tmp_path):
    """The small guest, whose initramfs would by itself load only the drivers of PCI devices."""
    path = tmp_path / "virtio.raw"
    options = 'rdinit=/bin/sh -- -c "modprobe virtio_blk; exec /init"'
    disks.with_kernel_options(small.path, path, options)
    return Image.read(path)


def test_an_unsupported_controller_gets_the_agent(lab, node, image):
    instance = Instance.deploy(node, image, "by-agent", image_disk_format="raw")
    record = lab.ironic.wait_for_state(node.spec.uuid, "active", 3 * BOOT_TIMEOUT)
    assert record["deploy_interface"] == "direct"
    assert "no supported disk" in record["properties"]["lostwax_fallback"]
    assert {
        each["state"] for each in lab.images.deployments() if each["node"] == record["uuid"]
    } == {"revoked"}
    instance.wait_for_ssh()
    assert instance.run("hostname") == "by-agent"
    guest.assert_every_cpu(instance, virtualized=False)

    node.undeploy()
    record = node.record()
    assert record["deploy_interface"] == "autodetect"
    assert "lostwax_refusal" in record["properties"]
