"""Images through real Ironic and the real service. They cannot boot, so no node is powered on."""

import random

import pytest

from lostwax_lab import host, wait
from lostwax_lab.errors import ApiError, DeployError
from lostwax_lab.image import Image
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import MIB, Hardware

from . import registry
from .source import held_back

NO_TABLE = "it has no GPT or other partition table"
"""What stops the deployment of an image that has come through."""
BYTES = 8 * MIB


def unbootable(path):
    path.write_bytes(random.Random(path.name).randbytes(BYTES))
    return Image.read(path)


def assert_fails(instance, cause):
    with pytest.raises(DeployError, match=cause):
        instance.wait_until_active()


def imported(node):
    name = node.record()["driver_internal_info"]["lostwax_image"]
    return node.lab.images.get(f"/v1/images/{name}")


@pytest.fixture
def image(tmp_path):
    return unbootable(tmp_path / "plain.raw")


def test_two_nodes_that_want_one_new_image_import_it_once_and_show_it(lab, rack, image):
    def shows_progress(instance):
        status = instance.raise_if_failed()["properties"].get("lostwax_status", {})
        return status.get("state") == "importing" and 0 < (status["percent"] or 0) <= 51

    nodes = [rack(f"twin-{number}", Hardware()) for number in (1, 2)]
    with held_back(image.path) as source:
        instances = [Instance.deploy(node, image, **source.info) for node in nodes]
        wait.until(lambda: all(map(shows_progress, instances)), "the import's progress", 120, 1)
        source.go.set()
        for instance in instances:
            assert_fails(instance, NO_TABLE)
    assert source.downloads == 1


@pytest.mark.full
class TestOtherSources:
    @pytest.fixture(scope="class")
    def folder(self, tmp_path_factory):
        return tmp_path_factory.mktemp("sources")

    @pytest.fixture(scope="class")
    def oci(self, lab, registry_program, folder):
        with registry.serving(lab, registry_program, folder) as running:
            yield running

    @pytest.fixture(scope="class")
    def node(self, lab, folder, oci):
        settings = {
            "conductor": {"file_url_allowed_paths": folder, "permitted_image_formats": None},
            "oci": {"verify_ca": oci.certificate},
        }
        with lab.ironic_settings(settings):
            node = lab.add_node("sources", Hardware())
            yield node
            node.remove()

    def test_a_wrong_checksum_is_named(self, node, image):
        assert_fails(Instance.deploy(node, image, image_os_hash_value="ab" * 32), "checksum")

    def test_a_file_needs_no_image_type(self, node, folder):
        image = unbootable(folder / "local.raw")
        assert_fails(Instance.deploy(node, image, image_source=f"file://{image.path}"), NO_TABLE)

    def test_the_content_is_held_to_ironics_formats(self, node, image, tmp_path):
        vmdk = tmp_path / "disguised.raw"
        host.run("qemu-img", "convert", "-O", "vmdk", image.path, vmdk)
        assert_fails(Instance.deploy(node, Image.read(vmdk)), "format is vmdk")

    def test_a_registrys_tag_is_followed_when_it_moves(self, node, oci, tmp_path):
        for version in ("old", "new"):
            image = unbootable(tmp_path / f"{version}.raw")
            reference = oci.push("os/plain", "stable", image.path)
            assert_fails(Instance.deploy(node, image, image_source=reference), NO_TABLE)
            assert f"sha256:{image.sha256}" in imported(node)["checksums"]

    def test_a_private_image_of_the_service_is_for_who_holds_the_node(self, lab, node, image):
        lab.images.upload("/v1/images/ours?owner=physics&private=true", image.path)
        node.undeploy()
        info = {"image_source": "lostwax://ours", "project_id": "physics"}
        with pytest.raises(ApiError, match="no such image for this node"):
            Instance.deploy(node, image, **info)

        lab.ironic.set_field(node.spec.uuid, "owner", "physics")
        assert_fails(Instance.deploy(node, image, **info), NO_TABLE)
