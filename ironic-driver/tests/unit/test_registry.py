"""Ironic's own choice of a manifest, with a mock in place of its registry client."""

from unittest import mock

import pytest
import requests
from ironic.common import oci_registry

from lostwax_ironic.client import Terms
from lostwax_ironic.errors import ImportFailed, Unsupported

REPOSITORY = "oci://registry.test/os/debian"
LAYER = "ee" * 32


def entry(digest, architecture="x86_64", disktype="qemu"):
    return {
        "digest": f"sha256:{digest * 32}",
        "platform": {"architecture": architecture},
        "annotations": {"disktype": disktype},
    }


@pytest.fixture
def registry(node):
    node.instance_info = {"image_source": f"{REPOSITORY}:13", "project_id": "one"}
    with mock.patch.object(oci_registry, "OciClient", autospec=True) as make:
        registry = make.return_value
        entries = [entry("aa", "aarch64"), entry("bb", disktype="applehv"), entry("cc")]
        registry.get_artifact_index.return_value = {"manifests": entries}
        registry.get_manifest.return_value = {"layers": [{"digest": f"sha256:{LAYER}"}]}
        registry.get_blob_url.return_value = "https://registry.test/v2/blob"
        registry.get_cached_auth.return_value = None
        yield registry


def test_a_tag_is_pinned_at_each_deployment(registry, send, service):
    first = send()
    assert first.name.startswith("debian-13-")
    service.api.import_image.assert_called_once_with(
        first.name, f"{REPOSITORY}@sha256:{'cc' * 32}", None, Terms(owner="one")
    )
    assert send(project_id="other") == first
    registry.get_artifact_index.return_value = {"manifests": [entry("dd")]}
    assert send() != first


def test_the_layer_pins_a_manifest_that_has_no_digest(registry, send, service):
    manifest = {**registry.get_manifest.return_value, "artifactType": "application/x-disk"}
    manifest["mediaType"] = oci_registry.MEDIA_OCI_MANIFEST_V1
    registry.get_artifact_index.return_value = manifest
    send()
    assert service.api.import_image.call_args.args[1:3] == (f"{REPOSITORY}:13", LAYER)


def test_a_pull_secret_makes_the_image_private_and_is_checked_each_time(registry, send, service):
    one = send(image_pull_secret="a:b")
    assert service.api.import_image.call_args.args[3] == Terms(
        owner="one", private=True, headers={"Authorization": "Basic YTpi"}
    )
    assert send(project_id="other") != one

    registry.authenticate.side_effect = requests.HTTPError("401 Client Error")
    with pytest.raises(ImportFailed, match="401"):
        send(project_id="one", image_pull_secret="a:wrong")


def test_the_conductors_token_and_transport_go_along(registry, send, service, configure):
    configure("oci", authentication_config="auth.json")
    registry.get_cached_auth.return_value = "Bearer t0ken"
    registry.get_blob_url.return_value = "http://registry.test/v2/blob"
    send()
    assert service.api.import_image.call_args.args[3] == Terms(
        owner="one", private=True, headers={"Authorization": "Bearer t0ken"}, plain_http=True
    )


def test_a_bootable_container_is_for_another_interface(registry, send, service):
    registry.get_artifact_index.return_value = {"manifests": [entry("aa", disktype=None)]}
    with pytest.raises(Unsupported, match="container images"):
        send()
    service.api.import_image.assert_not_called()


def test_an_index_with_nothing_for_the_node_is_named(registry, send):
    registry.get_artifact_index.return_value = {"manifests": [entry("aa", "aarch64")]}
    with pytest.raises(ImportFailed, match="no disk image for x86_64"):
        send()
