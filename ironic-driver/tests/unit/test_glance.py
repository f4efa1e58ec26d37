"""Ironic's own Glance client against a Glance on loopback, with a mock in place of Keystone."""

import json
from unittest import mock

import pytest
from ironic.common import context, exception, keystone, states
from ironic.common.glance_service import image_service as glance_service, service_utils
from keystoneauth1.token_endpoint import Token

from lostwax_ironic import images
from lostwax_ironic.client import Image, Terms
from lostwax_ironic.errors import Conflict

ID = "6f1c1a52-5a43-4a5e-9d0b-0c2f4d7f3a11"
MD5, SHA512 = "ab" * 16, "cd" * 64
TOKEN = {"X-Auth-Token": "t0ken"}
RECORD = {
    "id": ID,
    "name": "Debian 13",
    "status": "active",
    "visibility": "public",
    "owner": "conductor",
    "disk_format": "qcow2",
    "checksum": MD5,
    "os_hash_algo": "sha512",
    "os_hash_value": SHA512,
    "os_distro": "debian",
}


@pytest.fixture
def glance(node, web, configure):
    """Return a function that changes Glance's record of the image."""
    root = f"{web.url}/image"
    version = {"id": "v2.9", "status": "CURRENT", "links": [{"rel": "self", "href": f"{root}/v2/"}]}
    for path in ("/image", "/image/", "/image/v2/"):
        web.serve(path, json.dumps({"versions": [version]}).encode())

    def change(**fields):
        web.serve(f"/image/v2/images/{ID}", json.dumps({**RECORD, **fields}).encode())

    change()
    configure("glance", endpoint_override=root)
    node.instance_info = {"image_source": ID, "project_id": "one"}
    with (
        mock.patch.object(glance_service, "_GLANCE_SESSION", None),
        mock.patch.object(keystone, "get_auth", autospec=True, return_value=Token(root, "t0ken")),
        mock.patch.object(service_utils, "get_conductor_project_id", autospec=True) as project,
    ):
        project.return_value = "conductor"
        yield change


@pytest.mark.usefixtures("glance")
@pytest.mark.parametrize(("source", "suffix"), [(ID, ""), (f"glance://{ID}", "/v2/")])
def test_the_service_gets_glances_url_with_a_token(send, service, web, configure, source, suffix):
    configure("glance", endpoint_override=f"{web.url}/image{suffix}")

    image = send(image_source=source)

    assert image.name.startswith("Debian-13-")
    service.api.import_image.assert_called_once_with(
        image.name,
        f"{web.url}/image/v2/images/{ID}/file",
        f"sha512:{SHA512}",
        Terms(owner="one", format="qcow2", headers=TOKEN),
    )


@pytest.mark.usefixtures("glance")
def test_a_users_token_goes_before_the_conductors(node, service):
    service.api.image.return_value = None
    images.source_of(node, context.RequestContext(auth_token="user")).send(service.api)
    headers = service.api.import_image.call_args.args[3].headers
    assert headers == {"X-Auth-Token": "user", "X-Service-Token": "t0ken"}


@pytest.mark.usefixtures("glance")
def test_or_a_temporary_url_of_swift_with_none(send, service, configure, tmp_path):
    (tmp_path / "ca.pem").write_text("PEM")
    configure("swift", cafile=str(tmp_path / "ca.pem"))
    url = "https://swift.test/v1/AUTH_a/glance/id?temp_url_sig=1"
    with mock.patch.object(
        glance_service.GlanceImageService, "swift_temp_url", autospec=True, return_value=url
    ):
        send(image_download_source="swift")
    assert service.api.import_image.call_args.args[1:] == (
        url,
        f"sha512:{SHA512}",
        Terms(owner="one", format="qcow2", ca_bundle="PEM"),
    )


@pytest.mark.parametrize(("stated", "expected"), [(MD5, f"md5:{MD5}"), (None, None)])
def test_an_image_without_a_strong_hash(glance, send, service, stated, expected):
    glance(os_hash_algo=None, os_hash_value=None, checksum=stated)
    send()
    assert service.api.import_image.call_args.args[2] == expected


@pytest.mark.parametrize("visibility", ["public", "community", "private"])
def test_projects_share_only_a_public_image(glance, send, service, visibility):
    glance(visibility=visibility)
    one, other = send(), send(project_id="other")

    terms = service.api.import_image.call_args.args[3]
    assert (terms.owner, terms.private) == ("other", visibility != "public")
    assert (one.name != other.name) == terms.private


def test_an_image_that_became_private_is_imported_anew(glance, send):
    public = send()
    glance(visibility="private")
    assert send().name != public.name


def test_glance_is_asked_even_if_the_service_has_the_image(glance, send, service):
    service.api.image.return_value = Image("there", "ready")
    assert send().name == "there"
    glance(visibility="private", owner="another project")
    with pytest.raises(exception.ImageNotFound):
        send()
    service.api.import_image.assert_not_called()


def test_two_nodes_share_an_import_that_has_no_checksum(glance, send, service):
    glance(os_hash_value=None, checksum=None)
    service.api.image.side_effect = [None, Image("theirs", "importing")]
    service.api.import_image.side_effect = Conflict(action="import", reason="busy")
    assert send().name == "theirs"


@pytest.mark.usefixtures("glance")
def test_a_deployment_belongs_to_the_project_and_keeps_no_token(conductor, service):
    service.api.image.return_value = None
    conductor.deploy()

    assert conductor.node.provision_state == states.DEPLOYWAIT, conductor.node.last_error
    assert service.api.create_deployment.call_args.kwargs["owner"] == "one"
    assert "t0ken" not in f"{conductor.node.instance_info} {conductor.node.driver_internal_info}"
