"""Secure Boot's state and keys, on OVMF's own variable store."""

import ssl

import pytest
import requests
import sushy
from sushy import ResetType, SecureBootResetKeysType as Reset

from lostwax_lab import host
from lostwax_lab.errors import LabError
from lostwax_lab.machine import secure_boot, variables
from lostwax_lab.machine.variables import Name, Variable

DIGEST = {"SignatureType": "EFI_CERT_SHA256_GUID", "SignatureString": "AB" * 32}


@pytest.fixture
def spec(rack):
    return rack.add(secure_boot=True)


@pytest.fixture
def databases(rack, spec):
    found = rack.system(spec).secure_boot.databases.get_members()
    return {each.identity: rack.url + each.path for each in found}


def stored(spec, database):
    return secure_boot.signatures(variables.load(spec.firmware_vars), database)


def test_the_switch_holds_from_the_next_boot(rack, spec):
    system = rack.system(spec)
    system.reset_system(ResetType.ON)
    system.secure_boot.set_enabled(False)
    state = rack.system(spec).secure_boot
    assert (state.enabled, state.current_boot.value) == (False, "Enabled")
    assert secure_boot.is_enabled(variables.load(spec.firmware_vars))
    system.reset_system(ResetType.FORCE_RESTART)
    assert rack.system(spec).secure_boot.current_boot.value == "Disabled"
    assert not secure_boot.is_enabled(variables.load(spec.firmware_vars))


def test_entries_are_enrolled_read_and_deleted(rack, spec, databases):
    certificate = stored(spec, "PK")[0].data
    pem = ssl.DER_cert_to_PEM_cert(certificate)
    posted = {"CertificateString": pem.replace("\n", "\r\n"), "CertificateType": "PEM"}
    made = requests.post(f"{databases['db']}/Certificates", json=posted).headers["Location"]
    assert requests.get(rack.url + made).json()["CertificateString"] == pem
    requests.post(f"{databases['dbx']}/Signatures", json=DIGEST)
    rack.system(spec).reset_system(ResetType.ON)
    assert stored(spec, "db")[:-1] == secure_boot.factory_signatures("db")
    assert (stored(spec, "db")[-1].data, stored(spec, "dbx")[-1].data) == (
        certificate,
        b"\xab" * 32,
    )

    requests.delete(rack.url + made)
    assert requests.get(rack.url + made).status_code == 404


@pytest.mark.parametrize(
    ("place", "body"),
    [
        ("db/Certificates", {"CertificateString": "words", "CertificateType": "PEM"}),
        ("db/Certificates", {"CertificateType": "PEM"}),
        ("db/Signatures", DIGEST | {"SignatureString": "AB"}),
        ("db/Signatures", DIGEST | {"UefiSignatureOwner": "me"}),
        ("PK/Signatures", DIGEST),
    ],
)
def test_a_bad_entry_is_refused(databases, place, body):
    name, kind = place.split("/")
    before = requests.get(url := f"{databases[name]}/{kind}").json()
    assert requests.post(url, json=body).status_code == 400
    assert requests.get(url).json() == before


@pytest.mark.parametrize(
    ("kind", "db_stays"), [(Reset.DELETE_ALL_KEYS, False), (Reset.DELETE_PK, True)]
)
def test_keys_are_deleted_and_restored(rack, spec, kind, db_stays):
    system = rack.system(spec)
    system.secure_boot.reset_keys(kind)
    system.reset_system(ResetType.ON)
    state = rack.system(spec).secure_boot
    assert (state.enabled, state.mode.value) == (False, "SetupMode")
    assert bool(stored(spec, "db")) == db_stays
    with pytest.raises(sushy.exceptions.BadRequestError, match="needs a platform key"):
        state.set_enabled(True)

    state.reset_keys(Reset.RESET_ALL_KEYS_TO_DEFAULT)
    system.reset_system(ResetType.FORCE_RESTART)
    for name in secure_boot.DATABASES:
        assert stored(spec, name) == secure_boot.factory_signatures(name)


def test_other_firmware_has_it_off_for_good(rack):
    state = rack.system(rack.add()).secure_boot
    assert state.enabled is False
    with pytest.raises(sushy.exceptions.BadRequestError, match="has no Secure Boot"):
        state.set_enabled(True)


def test_a_store_keeps_its_variables_and_refuses_too_many(spec):
    store = variables.load(host.SECURE_FIRMWARE_VARS) | {Name("Odd"): Variable(b"abc")}
    variables.save(spec.firmware_vars, store)
    with pytest.raises(LabError, match="store is full"):
        variables.save(spec.firmware_vars, {Name("Large"): Variable(bytes(1 << 20))})
    assert variables.load(spec.firmware_vars) == store
