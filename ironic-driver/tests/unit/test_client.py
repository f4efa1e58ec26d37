import io
import json
import shutil
import socket
import ssl
import subprocess

import pytest

from lostwax_ironic import client
from lostwax_ironic.errors import (
    BadOption,
    Conflict,
    NotFound,
    ServiceRefused,
    ServiceUnreachable,
    ServiceUntrusted,
)

DEPLOYMENT = {
    "id": "d1",
    "state": "streaming",
    "completed": False,
    "error": None,
    "wrong_key_attempts": 2,
    "hypervisor": {"stage": "os", "seconds_since_heard": 1, "stall": "disk", "percent": 40},
    "a_field_of_a_newer_service": True,
}


@pytest.fixture
def api(web, configure):
    configure("lostwax", api_url=f"{web.url}/")
    return client.connect()


def encoded(body):
    return json.dumps(body).encode()


def test_reads_deployments(api, web):
    web.serve("/v1/deployments", encoded({"deployments": [DEPLOYMENT]}))
    web.serve("/v1/deployments/d1", encoded({**DEPLOYMENT, "hypervisor": None}))

    report = client.Hypervisor("os", 1, "disk")
    assert api.deployments_of("n1") == [
        client.Deployment("d1", "streaming", False, None, 2, report)
    ]
    assert web.requests[0].path == "/v1/deployments?node=n1&limit=500"
    assert api.deployment("d1").hypervisor is None


@pytest.mark.parametrize("things", ["checkpoints", "transfers"])
def test_a_damaged_record_does_not_pass_for_absent(api, web, things):
    damaged = [{"key": f"{things}/a", "problem": "a is damaged"}]
    web.serve(f"/v1/{things}", encoded({things: [], "damaged": damaged}))
    with pytest.raises(ServiceRefused, match="a is damaged"):
        getattr(api, things)()
    assert getattr(api, things)(skip_damaged=True) == []


def test_sends_the_token_even_with_a_netrc(api, web, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    web.serve("/v1/deployments/d1/revoke", b"")
    api.revoke("d1")
    assert web.requests[0].headers["Authorization"] == "Bearer sesame"


def test_nothing_goes_through_the_conductors_proxy(api, web, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, web.url)
    web.serve("/v1/deployments/d1/revoke", b"")
    api.revoke("d1")
    # A proxy would have been asked for the whole URL.
    assert web.requests[0].path == "/v1/deployments/d1/revoke"


def test_creates_a_deployment_and_hides_its_key(api, web):
    web.serve("/v1/deployments", encoded({**DEPLOYMENT, "key": "k3y"}), 201)
    fields = {"image": "i", "node": "n", "owner": "p", "root_device": {"size": "== 8"}}
    policy = {"background_copy": True, "write_interval_ms": 5}

    credentials = api.create_deployment(config_drive=b"\xff\0", policy=policy, **fields)

    assert json.loads(web.requests[0].body) == {
        **fields,
        "config_drive": "/wA=",
        "background_copy": True,
        "moderation": {"write_interval_ms": 5},
    }
    assert (credentials.deployment, credentials.key) == ("d1", "k3y")
    assert "k3y" not in repr(credentials)


def test_an_older_service_is_asked_again_without_a_creator(api, web):
    web.serve("/v1/deployments", encoded({"error": "unknown field `creator`, expected ..."}), 400)
    web.answers["/v1/deployments/d1"] = web.answers["/v1/deployments"]
    fields = {"image": "i", "node": "n", "config_drive": None, "root_device": {}, "policy": {}}

    with pytest.raises(ServiceRefused):
        api.create_deployment(creator="c", **fields)
    api.claim("d1", "c")
    assert [json.loads(each.body).get("creator") for each in web.requests] == ["c", None, "c"]


def test_changes_a_deployment(api, web):
    web.serve("/v1/deployments/d1", encoded(DEPLOYMENT))
    api.adjust("d1", {"busy_share_percent": None})

    assert web.requests[0].command == "PATCH"
    assert json.loads(web.requests[0].body) == {"moderation": {"busy_share_percent": None}}


@pytest.mark.parametrize(("checksum", "query"), [(None, ""), ("md5:00", "?checksum=md5%3A00")])
def test_uploads_an_image(api, web, checksum, query):
    web.serve("/v1/images/i", encoded({"name": "i", "state": "ready"}), 201)

    assert api.upload_image("i", io.BytesIO(b"disk"), checksum, 5) == client.Image("i", "ready")
    assert (web.requests[0].path, web.requests[0].body) == (f"/v1/images/i{query}", b"disk")


def test_follows_the_pages_of_a_listing(api, web):
    for query, id_, marker in (("", "d1", "m1"), ("&marker=m1", "d2", None)):
        page = {"deployments": [{**DEPLOYMENT, "id": id_}], "next": marker}
        web.serve(f"/v1/deployments?node=n1&limit=500{query}", encoded(page))
    assert [each.id for each in api.deployments_of("n1")] == ["d1", "d2"]


def test_sends_the_terms_that_are_set_and_shows_no_header(api, web):
    web.serve("/v1/images", encoded({"name": "i", "state": "importing"}), 202)
    given = {"owner": "p", "private": True, "headers": {"X-Auth-Token": "hidden"}}
    terms = client.Terms(**given)

    api.import_image("i", "http://a.test/i", None, terms)

    expected = {"name": "i", "source": "http://a.test/i", "checksum": None, **given}
    assert json.loads(web.requests[0].body) == expected
    assert "hidden" not in repr(terms)


def test_tls_needs_the_configured_authority(web, configure, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([shutil.which("openssl"), *make.split(), *files], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    web.server.socket = context.wrap_socket(web.server.socket, server_side=True)
    configure("lostwax", api_url=web.url.replace("http", "https"))

    with pytest.raises(ServiceUntrusted, match=r"self.signed.*api_ca_file"):
        client.connect().image("i")
    configure("lostwax", api_ca_file=str(certificate))
    assert client.connect().image("i") is None
    certificate.unlink()
    with pytest.raises(BadOption, match="api_ca_file"):
        client.connect()


def test_a_missing_image_is_no_error(api):
    assert api.image("i") is None


@pytest.mark.parametrize(
    ("status", "body", "error", "text"),
    [
        (400, b'{"error": "100% wrong"}', ServiceRefused, "100% wrong"),
        (401, b'{"error": "no"}', ServiceRefused, "api_token"),
        (404, b'{"error": "no such thing"}', NotFound, "no such thing"),
        (409, b'{"error": "in use"}', Conflict, "in use"),
        (302, b"", ServiceRefused, "HTTP 302"),
        (502, b"<html>", ServiceUnreachable, "HTTP 502"),
        (200, b"<html>", ServiceRefused, "api_url"),
        (200, b"[]", ServiceRefused, "api_url"),
    ],
)
def test_errors_are_typed_and_name_the_cause(api, web, status, body, error, text):
    web.serve("/v1/deployments/d1", body, status)
    with pytest.raises(error, match=text):
        api.deployment("d1")


def test_a_closed_port_is_an_outage(configure):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        configure("lostwax", api_url=f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(ServiceUnreachable, match=r"\(Connection refused\)"):
            client.connect().release("d1")
