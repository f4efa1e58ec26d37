import re

import pytest
from ironic.common.exception import InvalidParameterValue

from lostwax_ironic import images
from lostwax_ironic.client import Image, Terms
from lostwax_ironic.errors import Conflict, ImportFailed


def test_the_name_follows_source_and_checksum(send):
    first = send().name
    assert first.startswith("disk.qcow2-")
    assert send(image_checksum="sha256:" + "AB" * 32).name == first
    new_content = send(image_checksum="cd" * 32).name
    new_source = send(image_source="http://mirror.test/disk.qcow2").name
    assert len({first, new_content, new_source}) == 3


@pytest.mark.parametrize("path", ["", "/", "/.hidden", "/%C3%A9t%C3%A9 %2F?a=/b", "/" + "x" * 300])
def test_any_url_gives_a_name_that_the_service_takes(send, path):
    name = send(image_source=f"http://images.test{path}").name
    assert re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", name)


@pytest.mark.parametrize(
    ("url", "private"),
    [
        ("http://images.test/disk", False),
        ("http://images.test/disk?temp_url_sig=1", True),
        ("http://me:word@images.test/disk", True),
    ],
)
def test_projects_share_only_what_needs_no_secret(send, service, url, private):
    one, other = (send(image_source=url, project_id=each) for each in ("one", "other"))
    assert (one != other) == private
    assert service.api.import_image.call_args.args[3] == Terms(owner="other", private=private)


def test_a_password_cannot_be_guessed_from_the_name_alone(send, configure):
    first = send(image_source="http://me:word@images.test/disk")
    configure("lostwax", api_token="another")
    assert send() != first


def test_the_owner_is_the_project_or_else_who_holds_the_node(node, send, service):
    def owner(**fields):
        send(**fields)
        return service.api.import_image.call_args.args[3].owner

    node.owner = "operator"
    assert owner() == "operator"
    node.lessee = "tenant"
    assert owner() == "tenant"
    assert owner(project_id="instance") == "instance"


def test_the_conductors_login_and_authority_go_along(send, service, configure, tmp_path):
    (tmp_path / "ca.pem").write_text("PEM")
    configure(None, webserver_verify_ca=str(tmp_path / "ca.pem"))
    configure(
        "deploy",
        image_server_auth_strategy="http_basic",
        image_server_user="a",
        image_server_password="b",
        image_server_auth_hosts=["images.test"],
    )
    send(image_disk_format="qcow2")
    login = {"Authorization": "Basic YTpi"}
    assert service.api.import_image.call_args.args[3] == Terms(
        owner="ironic", private=True, format="qcow2", headers=login, ca_bundle="PEM"
    )
    send(image_source="http://elsewhere.test/disk")
    assert not service.api.import_image.call_args.args[3].headers


def test_a_url_is_quoted_once(send, service):
    send(image_source="http://images.test/my disk é.img?sig=a%2Fb%3D&at=1")
    _, url, *_ = service.api.import_image.call_args.args
    assert url == "http://images.test/my%20disk%20%C3%A9.img?sig=a%2Fb%3D&at=1"


def test_a_checksum_file_is_read_at_each_deployment(send, service, web):
    old = send(image_checksum=web.serve("/SUMS", b"ab" * 32 + b"  disk.qcow2"))
    new = send(image_checksum=web.serve("/SUMS", b"cd" * 32 + b"  disk.qcow2"))

    assert new != old
    service.api.import_image.assert_called_with(
        new.name, "http://images.test/disk.qcow2", "sha256:" + "cd" * 32, Terms(owner="ironic")
    )


def test_a_file_is_uploaded_with_its_checksum(send, service, local_image):
    service.api.upload_image.side_effect = lambda _, data, digest, *__: (data.read(), digest)
    assert send(image_checksum="ab" * 32) == (local_image.read_bytes(), "sha256:" + "ab" * 32)


def test_a_changed_file_without_a_checksum_is_a_new_image(send, local_image):
    first = send()
    assert send() == first
    local_image.write_bytes(b"a larger disk")
    assert send() != first


@pytest.mark.usefixtures("local_image")
@pytest.mark.parametrize(("state", "uploads"), [("ready", 0), ("importing", 0), ("failed", 1)])
def test_a_file_that_the_service_has_is_not_sent_again(send, service, state, uploads):
    service.api.image.return_value = Image("disk", state)
    send()
    assert service.api.upload_image.call_count == uploads


@pytest.mark.usefixtures("local_image")
def test_two_nodes_share_one_upload(send, service):
    service.api.image.side_effect = [None, Image("disk", "importing")]
    service.api.upload_image.side_effect = Conflict(action="import", reason="busy")
    assert send().state == "importing"


def test_a_file_that_vanished_is_named(node, service, local_image):
    source = images.source_of(node)
    local_image.unlink()
    with pytest.raises(ImportFailed, match=r"disk\.raw.*No such file"):
        source.send(service.api)


def test_a_file_outside_the_allowed_paths_is_refused(send, local_image):
    with pytest.raises(InvalidParameterValue, match="file_url_allowed_paths"):
        send(image_source=f"file://{local_image.parent}/../lostwax.efi")


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"image_source": None}, "image_source must be set"),
        ({"image_checksum": None}, "image_checksum .* must be set"),
        ({"image_source": "glance://debian"}, "Glance image's UUID"),
        ({"image_source": "http://[bad/disk"}, "image_source must be a well-formed URL"),
        ({"image_source": "nfs://server.test/disk"}, "nfs:// images"),
        ({"image_source": "oci://me:word@registry.test/disk"}, "image_pull_secret"),
        ({"image_source": "/srv/disk.raw"}, "'/srv/disk.raw'.*file://"),
    ],
)
def test_unusable_sources(send, fields, text):
    with pytest.raises(InvalidParameterValue, match=text):
        send(**fields)
