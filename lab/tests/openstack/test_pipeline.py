"""What the pipeline publishes to Glance, a tenant launches."""

import json

import pytest

from lostwax_lab import host, network
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import GIB, Hardware
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import keystone, neutron, nova
from lostwax_lab.pipeline.publish import GLANCE_PROPERTIES

from ..e2e import disks
from ..e2e.command import lostwax_lab

pytestmark = pytest.mark.full


def test_a_published_image_launches_with_no_flags_and_is_prefetched(
    lab, cloud, openstack, rack, small, tmp_path, monkeypatch
):
    user, image = keystone.add_login(cloud, "builders", "member"), tmp_path / "gated.qcow2"
    disks.with_kernel_options(small.path, tmp_path / "gated.raw", "pipeline=glance")
    host.run("qemu-img", "convert", "-O", "qcow2", tmp_path / "gated.raw", image)
    for name, value in cloud.environment(user).items():
        monkeypatch.setenv(name, value)
    lostwax_lab(
        *("pipeline", "--name=gated", "--image", image, "--output", tmp_path / "results"),
        *("--images-url", network.url(network.IMAGES_PORT), "--token-file", lab.state.token),
        *("--target=ahci", "--glance"),
    )
    (published,) = cloud.client("image", user).get("/v2/images?name=gated")["images"]
    assert published.items() >= (GLANCE_PROPERTIES | {"os_admin_user": "root"}).items()

    node = rack("gated", Hardware(cpus=1, disk_bytes=2 * GIB))
    flavor = nova.add_flavor(cloud, node.name, node.name)
    compute.wait_until_offered(cloud, node.record())
    launch = ("--flavor", node.name, "--image", "gated", "--network", neutron.TENANT)
    openstack(user, "server", "create", *launch, "--wait", "gated")
    instance = Instance(node)
    instance.console.wait_for("login:", 600)
    imported = instance.status()["image"]
    profile = json.loads((tmp_path / "results" / "boot-profile.json").read_text())
    assert imported != "gated"
    assert lab.images.get(f"/v1/images/{imported}/profile") == profile
    compute.delete_servers(cloud, user)
    cloud.client("compute").request("DELETE", f"/flavors/{flavor}")
