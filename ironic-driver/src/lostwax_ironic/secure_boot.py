"""Find out before power-on whether Secure Boot would turn the hypervisor away.

Firmware does that without a word, and goes on to whatever else it can boot.
"""

from collections.abc import Iterable

import sushy
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules import boot_mode_utils
from ironic.objects.node import Node
from oslo_log import log
from sushy import utils as sushy_utils
from sushy.resources.certificateservice.certificate import CertificateCollection
from sushy.resources.system.secure_boot import SecureBoot
from sushy.resources.system.system import System

from lostwax_ironic import authenticode, conf
from lostwax_ironic.errors import BadOption, HypervisorUntrusted, Unsupported

LOG = log.getLogger(__name__)

_SIGN_IT = "sign it with a key that the node's firmware trusts, or turn Secure Boot off"
_MODES_THAT_ENFORCE_NOTHING = (sushy.SecureBootMode.SETUP, sushy.SecureBootMode.AUDIT)


def obstacle(task: TaskManager) -> Unsupported | None:
    """Return what can be told without the BMC: that the hypervisor has no signature at all."""
    node = task.node
    if (boot_mode_utils.is_secure_boot_requested(node) or node.secure_boot) and not _signers():
        return Unsupported(
            what=f"Secure Boot while {conf.hypervisor()} is not signed", cure=_SIGN_IT
        )
    return None


def check_trust(node: Node, system: System) -> None:
    """Raise if the BMC shows that the node's next boot would refuse the hypervisor."""
    settings = _enforced(node, system)
    if settings is None:
        return
    signers = _signers()
    if not signers:
        raise HypervisorUntrusted(path=conf.hypervisor(), problem="is not signed", cure=_SIGN_IT)
    names = " and ".join(signer.subject.rfc4514_string() for signer in signers)
    if _any_listed(signers, _database(node, settings, "dbx") or []):
        raise HypervisorUntrusted(
            path=conf.hypervisor(),
            problem=f"is signed by {names}, which the firmware has revoked in its database dbx",
            cure="sign it with another key",
        )
    trusted = _database(node, settings, "db")
    if trusted is not None and not _any_listed(signers, trusted):
        raise HypervisorUntrusted(
            path=conf.hypervisor(),
            problem=f"is signed by {names}, which the firmware does not trust",
            cure="add that certificate to the node's Secure Boot database db",
        )


def _signers() -> list[x509.Certificate]:
    path = conf.hypervisor()
    try:
        return authenticode.certificates(path.read_bytes())
    except ValueError as error:
        raise BadOption(
            option="[lostwax]hypervisor_path",
            problem=f"names {path}, whose signature cannot be read: {error}",
        ) from None


def _enforced(node: Node, system: System) -> SecureBoot | None:
    """Return the node's Secure Boot resource, if the next boot will check signatures."""
    try:
        settings = system.secure_boot
    # Some of Supermicro's BMCs show it only under a licence.
    except (sushy.exceptions.MissingAttributeError, sushy.exceptions.HTTPError) as error:
        LOG.debug("The BMC of node %s does not show Secure Boot: %s", node.uuid, error)
        return None
    is_on = settings.enabled or boot_mode_utils.is_secure_boot_requested(node)
    return settings if is_on and settings.mode not in _MODES_THAT_ENFORCE_NOTHING else None


def _database(node: Node, settings: SecureBoot, name: str) -> list[x509.Certificate] | None:
    """Return a database's certificates, or None if the BMC does not show them all."""
    try:
        databases = settings.databases
        paths = {path.rstrip("/").rpartition("/")[2]: path for path in databases.members_identities}
        database = databases.get_member(paths[name])
        # sushy knows both resources, but not the link between them.
        link = sushy_utils.get_sub_resource_path_by(database, "Certificates")
        return [
            certificate
            for entry in CertificateCollection(database._conn, link).get_members()
            for certificate in x509.load_pem_x509_certificates(
                (entry.certificate_string or "").encode()
            )
        ]
    except (sushy.exceptions.SushyError, KeyError, ValueError) as error:
        LOG.warning("Cannot read the Secure Boot database %s of %s: %s", name, node.uuid, error)
        return None


def _any_listed(signers: Iterable[x509.Certificate], listed: list[x509.Certificate]) -> bool:
    """Judge as firmware does, which has no clock and so minds no dates."""
    return any(
        signer == entry or _is_issued_by(signer, entry) for signer in signers for entry in listed
    )


def _is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    if certificate.issuer != issuer.subject:
        return False
    try:
        certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, TypeError, ValueError):
        return False
    except UnsupportedAlgorithm:
        pass  # Such as SHA-1, which firmware still takes. The names must do.
    return True
