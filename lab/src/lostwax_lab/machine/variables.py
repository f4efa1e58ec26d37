"""The firmware's store of UEFI variables, in the format of EDK II's VariableFormat.h."""

import struct
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from lostwax_lab.errors import LabError

GLOBAL = UUID("8be4df61-93ca-11d2-aa0d-00e098032b8c")
ERASED = b"\xff"

_VOLUME = struct.Struct("<40x4s4xH")
"""A firmware volume's signature, and the length of its header."""
_STORE = struct.Struct("<16sI8x")
_AUTHENTICATED_STORE = UUID("aaf32c78-947b-439a-a180-2e144ec37792")
_RECORD = struct.Struct("<HBxI28sII16s")
_START_ID = 0x55AA
_ALIGNMENT = 4


class Attributes(IntFlag):
    NON_VOLATILE = 0x01
    BOOT_SERVICES = 0x02
    RUNTIME = 0x04
    TIME_AUTHENTICATED = 0x20
    USUAL = NON_VOLATILE | BOOT_SERVICES | RUNTIME


class _State(IntEnum):
    ADDED = 0x3F
    BEING_REPLACED = 0x3E


class Name(NamedTuple):
    text: str
    vendor: UUID = GLOBAL


@dataclass(frozen=True)
class Variable:
    data: bytes
    attributes: int = Attributes.USUAL
    authentication: bytes = bytes(28)
    """The count, time and key index that a signed update must go beyond."""


Variables = dict[Name, Variable]


def _extent(flash: bytes, path: Path) -> tuple[int, int]:
    signature, header_bytes = _VOLUME.unpack_from(flash)
    if signature == b"_FVH":
        kind, size = _STORE.unpack_from(flash, header_bytes)
        if kind == _AUTHENTICATED_STORE.bytes_le:
            return header_bytes + _STORE.size, header_bytes + size
    raise LabError(f"{path} is not a variable store of OVMF. Rack the node again.")


def load(path: Path) -> Variables:
    flash = path.read_bytes()
    offset, end = _extent(flash, path)
    variables: Variables = {}
    while offset + _RECORD.size <= end:
        start_id, state, attributes, authentication, name_bytes, data_bytes, vendor = (
            _RECORD.unpack_from(flash, offset)
        )
        if start_id != _START_ID:
            break
        name_at = offset + _RECORD.size
        data_at = name_at + name_bytes
        offset = data_at + data_bytes
        # A replacement, if the power lasted until it was written, comes later and wins.
        if state in (_State.ADDED, _State.BEING_REPLACED):
            text = flash[name_at:data_at].decode("utf-16-le", "surrogatepass").removesuffix("\0")
            variable = Variable(flash[data_at:offset], attributes, authentication)
            variables[Name(text, UUID(bytes_le=vendor))] = variable
        offset += -offset % _ALIGNMENT
    return variables


def _record(name: Name, variable: Variable) -> bytes:
    text = f"{name.text}\0".encode("utf-16-le", "surrogatepass")
    header = _RECORD.pack(
        *(_START_ID, _State.ADDED, variable.attributes, variable.authentication),
        *(len(text), len(variable.data), name.vendor.bytes_le),
    )
    record = header + text + variable.data
    return record + ERASED * (-len(record) % _ALIGNMENT)


def render(path: Path, variables: Variables) -> bytes:
    """The store's file as it would be with these variables alone."""
    flash = path.read_bytes()
    start, end = _extent(flash, path)
    records = b"".join(_record(*entry) for entry in variables.items())
    if len(records) > end - start:
        raise LabError("The firmware's variable store is full. Delete a key first.")
    return flash[:start] + records.ljust(end - start, ERASED) + flash[end:]


def save(path: Path, variables: Variables) -> None:
    """Only while the node is off: the emulator keeps its own copy of the flash."""
    draft = path.with_suffix(".new")
    draft.write_bytes(render(path, variables))
    draft.replace(path)
