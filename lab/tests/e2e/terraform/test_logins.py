"""An Ironic of its own, with HTTP basic behind TLS. lab/tests/openstack has Keystone."""

import socket
from contextlib import suppress

import bcrypt
import pytest

from lostwax_lab import host, network, wait
from lostwax_lab.rack import ironic
from lostwax_lab.terraform import Workspace

from .steps import refusal

pytestmark = pytest.mark.full

NAME = "ironic-basic"
PORT = 6443
PASSWORD = "pass: wörd"


@pytest.fixture(scope="module")
def certificate(lab, tmp_path_factory):
    """That of the Ironic which this starts."""
    folder = tmp_path_factory.mktemp("basic")
    key, certificate, users = (folder / name for name in ("key", "certificate", "users"))
    host.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=ironic"),
        *("-addext", f"subjectAltName=IP:{network.LOOPBACK}", "-keyout", key, "-out", certificate),
    )
    users.write_bytes(b"ops:" + bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)) + b"\n")
    settings = {
        "DEFAULT": {
            "auth_strategy": "http_basic",
            "http_basic_auth_user_file": users,
            "enabled_hardware_types": "fake-hardware",
        },
        "api": {"port": PORT, "enable_ssl_api": True, "cert_file": certificate, "key_file": key},
        "database": {"connection": f"sqlite:///{folder}/ironic.sqlite"},
    }
    ironic.configure(lab.state, NAME, settings)
    ironic.create_schema(lab.state, NAME)

    def listening():
        lab.check_services()
        with suppress(ConnectionError), socket.create_connection((network.LOOPBACK, PORT)):
            return True
        return False

    lab.add_service(NAME, ironic.command(lab.state, "singleprocess", NAME))
    try:
        wait.until(listening, "the second Ironic", 120)
        yield certificate
    finally:
        lab.remove_service(NAME)


def test_basic_needs_the_password_and_the_authority(certificate, tmp_path):
    login = {"OS_ENDPOINT": f"https://{network.LOOPBACK}:{PORT}", "OS_USERNAME": "ops"}
    space = Workspace(tmp_path, login | {"OS_PASSWORD": "wrong"})
    space.write('data "lostwax_nodes" "all" {}')
    assert "unknown authority" in refusal(space)
    space.environment["OS_CACERT"] = str(certificate)
    assert "Ironic answered 401" in refusal(space)
    space.environment["OS_PASSWORD"] = PASSWORD
    space.apply()
    assert space.state()["data.lostwax_nodes.all"]["nodes"] == []

    space.environment["OS_BAREMETAL_API_VERSION"] = "1.999"
    assert "Cannot use version 1.999" in refusal(space)
