"""Read who has signed a UEFI program. Only the firmware verifies the signature itself."""

import struct
from collections.abc import Iterator

from cryptography.hazmat.primitives.serialization import pkcs7
from cryptography.x509 import Certificate

# Microsoft's PE format specification, for PE32+.
_PE_HEADER_POINTER = 0x3C
_CERTIFICATE_TABLE = 4 + 20 + 144
"""From the PE signature: past it, the COFF header, and the optional header up to that entry."""
_ENTRY = struct.Struct("<IHH")
_ENTRY_ALIGNMENT = 8
_PKCS_SIGNED_DATA = 2


def certificates(program: bytes) -> list[Certificate]:
    """Return the certificates of all its signatures: the signers', and those of their issuers.

    Raises ``ValueError`` for anything but a sound program.
    """
    try:
        return [
            certificate
            for signature in _signatures(program)
            for certificate in pkcs7.load_der_pkcs7_certificates(_unpadded(signature))
        ]
    except (struct.error, IndexError):
        raise ValueError("it is cut short") from None


def _signatures(program: bytes) -> Iterator[bytes]:
    (header,) = struct.unpack_from("<I", program, _PE_HEADER_POINTER)
    if not program.startswith(b"PE\0\0", header):
        raise ValueError("it is no UEFI program")
    offset, size = struct.unpack_from("<II", program, header + _CERTIFICATE_TABLE)
    end = offset + size
    while offset < end:
        length, _revision, kind = _ENTRY.unpack_from(program, offset)
        if length <= _ENTRY.size or offset + length > len(program):
            raise ValueError("its signature is damaged")
        if kind == _PKCS_SIGNED_DATA:
            yield program[offset + _ENTRY.size : offset + length]
        offset += length + -length % _ENTRY_ALIGNMENT


def _unpadded(der: bytes) -> bytes:
    """Some signers count their padding in an entry's length, which DER does not allow."""
    start = 2 + (der[1] & 0x7F)
    return der[: start + int.from_bytes(der[2:start], "big")]
