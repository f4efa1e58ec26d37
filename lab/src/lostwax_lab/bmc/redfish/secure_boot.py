"""Secure Boot and its key databases. A change shows at once, and holds from the next boot."""

import re
import ssl
from uuid import UUID

import flask
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from werkzeug.exceptions import BadRequest

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.pending import Edit
from lostwax_lab.bmc.redfish import common
from lostwax_lab.bmc.redfish.common import SYSTEM, Json, Reply
from lostwax_lab.machine import secure_boot as keys
from lostwax_lab.machine.secure_boot import DATABASES, SHA256, X509, Signature
from lostwax_lab.machine.variables import Variables

routes = flask.Blueprint("secure_boot", __name__, url_prefix=f"{SYSTEM}/SecureBoot")

_TO_DEFAULT, _DELETE_ALL, _DELETE_PK = "ResetAllKeysToDefault", "DeleteAllKeys", "DeletePK"
_DATABASE_RESETS = (_TO_DEFAULT, _DELETE_ALL)
_RESETS = (*_DATABASE_RESETS, _DELETE_PK)
_DATABASE = f"/SecureBootDatabases/<any({', '.join(DATABASES)}):database>"
_ENTRIES = f"{_DATABASE}/<any(Certificate, Signature):kind>s"
_KINDS = {"Certificate": X509, "Signature": SHA256}
_SHA256_NAME = "EFI_CERT_SHA256_GUID"


def _store(node: Controller) -> Variables:
    with node.lock:
        return node.pending.variables() if node.spec.hardware.secure_boot else {}


def _change(node: Controller, edit: Edit) -> Reply:
    if not node.spec.hardware.secure_boot:
        raise BadRequest("This node's firmware has no Secure Boot. Rack one with it")
    with node.lock:
        node.pending.edit_variables(edit)
    return common.DONE


def _reset(node: Controller, databases: list[str], kind: str) -> Reply:
    def edit(store: Variables) -> None:
        for name in databases:
            wanted = keys.factory_signatures(name) if kind == _TO_DEFAULT else []
            keys.set_signatures(store, name, wanted)

    return _change(node, edit)


@routes.get("")
def state(node: Controller) -> Json:
    store = _store(node)
    enforced = common.rack().get_secure_boot(node.spec.uuid)
    return common.resource(
        "SecureBoot.v1_1_0",
        "UEFI Secure Boot",
        SecureBootEnable=keys.is_enabled(store),
        SecureBootCurrentBoot="Enabled" if enforced else "Disabled",
        SecureBootMode="UserMode" if keys.has_platform_key(store) else "SetupMode",
        Actions=common.action("SecureBoot.ResetKeys", ResetKeysType=_RESETS),
        **common.links("SecureBootDatabases"),
    )


@routes.patch("")
def switch(node: Controller) -> Reply:
    wanted, store = common.only("SecureBootEnable", bool), _store(node)
    if wanted == keys.is_enabled(store):
        return common.DONE
    if node.spec.hardware.secure_boot and not keys.has_platform_key(store):
        raise BadRequest("Secure Boot needs a platform key. Enroll one, or reset the keys")
    return _change(node, lambda store: keys.set_enabled(store, wanted))


@routes.post("/Actions/SecureBoot.ResetKeys")
def reset_keys(node: Controller) -> Reply:
    kind = common.choice("ResetKeysType", _RESETS)
    return _reset(node, ["PK"] if kind == _DELETE_PK else list(DATABASES), kind)


@routes.get("/SecureBootDatabases")
def databases(node: Controller) -> Json:
    names = DATABASES if node.spec.hardware.secure_boot else {}
    return common.collection("SecureBootDatabase", names)


@routes.get(_DATABASE)
def one_database(node: Controller, database: str) -> Json:
    return common.resource(
        "SecureBootDatabase.v1_0_1",
        f"{database} of {node.spec.name}",
        DatabaseId=database,
        Actions=common.action("SecureBootDatabase.ResetKeys", ResetKeysType=_DATABASE_RESETS),
        **common.links("Certificates", "Signatures"),
    )


@routes.post(f"{_DATABASE}/Actions/SecureBootDatabase.ResetKeys")
def reset_database(node: Controller, database: str) -> Reply:
    return _reset(node, [database], common.choice("ResetKeysType", _DATABASE_RESETS))


def _entries(node: Controller, database: str, kind: str) -> dict[str, Signature]:
    found = keys.signatures(_store(node), database)
    return {each.id: each for each in found if each.kind == _KINDS[kind]}


def _describe(entry: Signature, at: str) -> Json:
    owner = str(entry.owner)
    if entry.kind == X509:
        return common.resource(
            *("Certificate.v1_2_0", "Certificate", at),
            CertificateString=ssl.DER_cert_to_PEM_cert(entry.data),
            CertificateType="PEM",
            UefiSignatureOwner=owner,
        )
    return common.resource(
        *("Signature.v1_0_0", "Signature", at),
        SignatureString=entry.data.hex().upper(),
        SignatureType=_SHA256_NAME,
        SignatureTypeRegistry="UEFI",
        UefiSignatureOwner=owner,
    )


def _posted_certificate() -> bytes:
    common.choice("CertificateType", ["PEM"])
    try:
        [one] = x509.load_pem_x509_certificates(common.required("CertificateString", str).encode())
    except ValueError:
        raise BadRequest("CertificateString must hold one X.509 certificate in PEM") from None
    return one.public_bytes(Encoding.DER)


def _posted_digest(database: str) -> bytes:
    common.choice("SignatureType", [_SHA256_NAME])
    if database not in ("db", "dbx"):
        raise BadRequest(f"{database} takes only certificates")
    if not re.fullmatch("[0-9A-Fa-f]{64}", digest := common.required("SignatureString", str)):
        raise BadRequest("SignatureString must be 64 hexadecimal digits")
    return bytes.fromhex(digest)


@routes.get(_ENTRIES)
def entries(node: Controller, database: str, kind: str) -> Json:
    return common.collection(kind, _entries(node, database, kind))


@routes.post(_ENTRIES)
def enroll(node: Controller, database: str, kind: str) -> Reply:
    data = _posted_certificate() if _KINDS[kind] == X509 else _posted_digest(database)
    try:
        owner = UUID(common.optional("UefiSignatureOwner", str) or node.spec.uuid)
    except ValueError:
        raise BadRequest("UefiSignatureOwner must be a UUID") from None
    entry = Signature(_KINDS[kind], data, owner)
    _change(node, lambda store: keys.add(store, database, entry))
    at = common.here(entry.id)
    return _describe(entry, at), 201, {"Location": at}


@routes.route(f"{_ENTRIES}/<name>", methods=["GET", "DELETE"])
def one_entry(node: Controller, database: str, kind: str, name: str) -> Reply:
    entry = common.member(_entries(node, database, kind), name)
    if flask.request.method == "DELETE":
        return _change(node, lambda store: keys.remove(store, database, entry))
    return _describe(entry, common.here())
