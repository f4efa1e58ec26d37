"""Real signatures by sbsign, and a real sushy that reads the databases from a web server."""

import json
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from ironic.common import exception, states
from ironic.conf import CONF
from sushy import connector
from sushy.resources.system.secure_boot import SecureBoot

from lostwax_ironic import authenticode


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True, capture_output=True)


def empty_program():
    """The least PE32+ file that sbsign takes: headers, and no section."""
    program = bytearray(1024)
    program[:2], program[0x3C], program[0x40:0x44] = b"MZ", 0x40, b"PE\0\0"
    struct.pack_into("<H14xH2xH", program, 0x44, 0x8664, 240, 0x20B)
    struct.pack_into("<I20xI44xI", program, 0x58 + 36, 512, len(program), 16)
    return bytes(program)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder with NAME.pem and NAME.efi. `impostor` has the name of `authority`."""
    folder = tmp_path_factory.mktemp("keys")
    (folder / "unsigned.efi").write_bytes(empty_program())
    for name, subject, issuer in (
        ("operator", "Operator", ()),
        ("authority", "Authority", ()),
        ("impostor", "Authority", ()),
        ("issued", "Issued", ("-CA", "authority.pem", "-CAkey", "authority.key")),
    ):
        files = ("-keyout", f"{name}.key", "-out", f"{name}.pem", *issuer)
        new = ("-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={subject}")
        run("openssl", "req", *new, *files, cwd=folder)
    for name, key, source in (
        ("operator", "operator", "unsigned"),
        ("issued", "issued", "unsigned"),
        ("twice", "issued", "operator"),
    ):
        signer = ("--key", f"{key}.key", "--cert", f"{key}.pem")
        run("sbsign", *signer, "--output", f"{name}.efi", f"{source}.efi", cwd=folder)
    return folder


@pytest.fixture
def deploy(conductor, bmc, web, keys):
    """Return a function that deploys, and returns the error if that fails."""

    def serve(path, **body):
        web.serve(path, json.dumps({"Id": "any", **body}).encode())
        return {"@odata.id": path}

    def database(name, owners):
        texts = [owner and (keys / f"{owner}.pem").read_text() for owner in owners]
        entries = [serve(f"/{name}/{n}", CertificateString=text) for n, text in enumerate(texts)]
        return serve(f"/all/{name}", Certificates=serve(f"/{name}", Members=entries))

    def deploy(program, *, enabled=True, mode="UserMode", **databases):
        Path(CONF.lostwax.hypervisor_path).write_bytes((keys / f"{program}.efi").read_bytes())
        links = serve("/all", Members=[database(*item) for item in databases.items()])
        serve("/sb", SecureBootEnable=enabled, SecureBootMode=mode, SecureBootDatabases=links)
        bmc.system.secure_boot = SecureBoot(connector.Connector(web.url), "/sb")
        with suppress(exception.InstanceDeployFailure):
            conductor.deploy()
        conductor.node.refresh()
        assert bmc.is_on == (conductor.node.provision_state == states.DEPLOYWAIT)
        return conductor.node.last_error

    return deploy


@pytest.mark.parametrize(
    ("program", "firmware"),
    [
        ("operator", {"db": ["authority", "operator"], "dbx": ["authority"]}),
        ("issued", {"db": ["authority"]}),
        ("issued", {"db": ["issued"]}),
        ("twice", {"db": ["authority"]}),
        ("twice", {"db": ["operator"]}),
        ("unsigned", {"db": [], "enabled": False}),
        ("unsigned", {"db": [], "mode": "SetupMode"}),
    ],
)
def test_what_the_firmware_would_start_is_deployed(deploy, program, firmware):
    assert deploy(program, **firmware) is None


@pytest.mark.parametrize("firmware", [{}, {"db": ["authority", None]}])
def test_a_bmc_that_hides_its_keys_gets_the_benefit_of_the_doubt(deploy, firmware):
    assert deploy("operator", **firmware) is None


@pytest.mark.parametrize(
    ("program", "firmware", "problem"),
    [
        ("unsigned", {}, "is not signed"),
        ("operator", {"db": []}, "CN=Operator, which the firmware does not trust"),
        ("issued", {"db": ["impostor", "operator"]}, "CN=Issued, which the firmware does not"),
        ("issued", {"db": ["issued"], "dbx": ["authority"]}, "has revoked"),
    ],
)
def test_what_it_would_refuse_fails_before_power_on(deploy, service, program, firmware, problem):
    error = deploy(program, **firmware)
    assert "Secure Boot would refuse the hypervisor" in error
    assert problem in error
    assert set(service.states) <= {"revoked"}


class TestAnInstanceThatAsksForIt:
    @pytest.fixture(autouse=True)
    def _ask(self, node):
        node.instance_info = {**node.instance_info, "capabilities": {"secure_boot": "true"}}
        node.save()

    def test_is_checked_while_it_is_still_off(self, deploy):
        assert "does not trust" in deploy("operator", enabled=False, db=[])

    def test_has_it_turned_on(self, conductor, bmc, keys):
        Path(CONF.lostwax.hypervisor_path).write_bytes((keys / "operator.efi").read_bytes())
        settings = bmc.system.secure_boot
        settings.set_enabled.side_effect = lambda state: setattr(settings, "enabled", state)
        conductor.deploy()
        assert (bmc.is_on, settings.enabled) == (True, True)
        conductor.undeploy()
        assert not settings.enabled

    def test_fails_validation_with_an_unsigned_hypervisor(self, task, keys):
        Path(CONF.lostwax.hypervisor_path).write_bytes(empty_program())
        with pytest.raises(exception.InvalidParameterValue, match=r"lostwax\.efi is not signed"):
            task.driver.deploy.validate(task)


def test_padding_inside_an_entry_is_ignored(keys):
    program = bytearray((keys / "operator.efi").read_bytes() + bytes(8))
    table = len(empty_program())
    struct.pack_into("<I", program, table, len(program) - table)
    assert [c.subject.rfc4514_string() for c in authenticode.certificates(bytes(program))] == [
        "CN=Operator"
    ]


@pytest.mark.parametrize(
    ("length", "problem"), [(10, "cut short"), (100, "cut short"), (1100, "damaged")]
)
def test_a_truncated_program_is_named(keys, length, problem):
    with pytest.raises(ValueError, match=problem):
        authenticode.certificates((keys / "operator.efi").read_bytes()[:length])
