"""Secure Boot's switch and key databases, as variables. UEFI 2.10, section 32.4."""

import hashlib
import struct
from dataclasses import dataclass, replace
from uuid import UUID

from lostwax_lab import host
from lostwax_lab.machine import variables
from lostwax_lab.machine.variables import Attributes, Name, Variable, Variables

X509 = UUID("a5c059a1-94e4-4aa7-87b5-ab155c2bf072")
SHA256 = UUID("c1c41626-504c-4092-aca9-41f936934328")

_IMAGE_SECURITY = UUID("d719b2cb-3d3a-4596-a3bc-dad00e67656f")
DATABASES = {
    "PK": Name("PK"),
    "KEK": Name("KEK"),
    "db": Name("db", _IMAGE_SECURITY),
    "dbx": Name("dbx", _IMAGE_SECURITY),
}

_SWITCH = Name("SecureBootEnable", UUID("f0a30bc7-af08-4556-99c4-001009c93a44"))
"""EDK II's own. The firmware takes its absence for on."""
_LIST = struct.Struct("<16sIII")
_OWNER_BYTES = 16


@dataclass(frozen=True)
class Signature:
    """A certificate in DER, or the digest of a program."""

    kind: UUID
    data: bytes
    owner: UUID

    @property
    def id(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:16]

    def as_list(self) -> bytes:
        size = _OWNER_BYTES + len(self.data)
        header = _LIST.pack(self.kind.bytes_le, _LIST.size + size, 0, size)
        return header + self.owner.bytes_le + self.data


def signatures(store: Variables, database: str) -> list[Signature]:
    lists = store.get(DATABASES[database], Variable(b"")).data
    found = []
    while lists:
        kind, list_bytes, header_bytes, size = _LIST.unpack_from(lists)
        for at in range(_LIST.size + header_bytes, list_bytes, size):
            owner, data = lists[at : at + _OWNER_BYTES], lists[at + _OWNER_BYTES : at + size]
            found.append(Signature(UUID(bytes_le=kind), data, UUID(bytes_le=owner)))
        lists = lists[list_bytes:]
    return found


def set_signatures(store: Variables, database: str, wanted: list[Signature]) -> None:
    name = DATABASES[database]
    old = store.pop(name, Variable(b"", Attributes.USUAL | Attributes.TIME_AUTHENTICATED))
    if wanted:
        store[name] = replace(old, data=b"".join(each.as_list() for each in wanted))


def remove(store: Variables, database: str, signature: Signature) -> None:
    others = [each for each in signatures(store, database) if each.id != signature.id]
    set_signatures(store, database, others)


def add(store: Variables, database: str, signature: Signature) -> None:
    """A platform has one key, so a new one takes the place of the old."""
    remove(store, database, signature)
    kept = [] if database == "PK" else signatures(store, database)
    set_signatures(store, database, [*kept, signature])


def factory_signatures(database: str) -> list[Signature]:
    """Debian's platform key, and Microsoft's and Debian's below it."""
    return signatures(variables.load(host.SECURE_FIRMWARE_VARS), database)


def has_platform_key(store: Variables) -> bool:
    return DATABASES["PK"] in store


def is_enabled(store: Variables) -> bool:
    """Whether firmware that starts with these variables checks what it boots."""
    return has_platform_key(store) and (_SWITCH not in store or any(store[_SWITCH].data))


def set_enabled(store: Variables, enabled: bool) -> None:
    store[_SWITCH] = Variable(bytes([enabled]), Attributes.NON_VOLATILE | Attributes.BOOT_SERVICES)
