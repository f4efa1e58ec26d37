"""The code in a node's flash, and the images that update it.

An image is a whole build of OVMF, with a label in the unused end of its first volume. The label
has the version, the kind of board, and a digest of everything else.
"""

import hashlib
import re
import shutil
import struct
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.errors import LabError
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.machine.variables import ERASED

FACTORY_VERSION = "1.0.0"
MAX_IMAGE_BYTES = 4 << 20

_MAGIC = b"LWXFLASH"
_LABEL = struct.Struct("<8s23s?")
_DIGEST_BYTES = 32
_LABEL_BYTES = _LABEL.size + _DIGEST_BYTES
_VERSION = re.compile(r"[0-9A-Za-z][0-9A-Za-z.+-]{0,22}")
_VOLUME = struct.Struct("<32xQ4s")


class BadImageError(LabError):
    """A firmware image that the node must not be flashed with."""


def _factory_code(hardware: Hardware) -> Path:
    return host.SECURE_FIRMWARE_CODE if hardware.secure_boot else host.FIRMWARE_CODE


def code(spec: NodeSpec) -> Path:
    """The file that the node boots. Its own exists only after an update."""
    return spec.firmware_code if spec.firmware_code.exists() else _factory_code(spec.hardware)


def reset_variables(spec: NodeSpec) -> None:
    factory = host.SECURE_FIRMWARE_VARS if spec.hardware.secure_boot else host.FIRMWARE_VARS
    shutil.copyfile(factory, spec.firmware_vars)


def label_offset(image: bytes) -> int:
    length, signature = _VOLUME.unpack_from(image.ljust(_VOLUME.size))
    if signature != b"_FVH" or not _LABEL_BYTES <= length <= len(image):
        raise BadImageError("The image is not UEFI firmware, or is cut short.")
    return int(length) - _LABEL_BYTES


def _sealed(image: bytes, label: bytes) -> bytes:
    at = label_offset(image)
    before, after = image[:at] + label, image[at + _LABEL_BYTES :]
    return before + hashlib.sha256(before + after).digest() + after


def build(version: str, hardware: Hardware, source: Path | None = None) -> bytes:
    """An image for such a node, from a build of OVMF: by default the one that it came with."""
    if not _VERSION.fullmatch(version):
        raise LabError(f"{version!r} is not a version: use up to 23 letters, digits and .+-")
    image = (source or _factory_code(hardware)).read_bytes()
    at = label_offset(image)
    if image[at : at + _LABEL_BYTES].strip(ERASED):
        raise BadImageError("This build of OVMF has no room for a label, or has one already.")
    return _sealed(image, _LABEL.pack(_MAGIC, version.encode(), hardware.secure_boot))


def verify(image: bytes, hardware: Hardware) -> str:
    """The image's version, if it is whole and made for such a node."""
    at = label_offset(image)
    magic, version, secure_boot = _LABEL.unpack_from(image, at)
    if magic != _MAGIC:
        raise BadImageError("The image has no label. Make one with: lostwax-lab firmware")
    if image != _sealed(image, image[at : at + _LABEL.size]):
        raise BadImageError("The image is damaged: its digest is not the one in its label.")
    if secure_boot != hardware.secure_boot or len(image) != _factory_code(hardware).stat().st_size:
        board = "with" if hardware.secure_boot else "without"
        raise BadImageError(
            f"The image is not for this board, which has 4 MiB {board} Secure Boot."
        )
    return str(version.rstrip(b"\0").decode(errors="replace"))


def version(spec: NodeSpec) -> str:
    """Of the code in the flash."""
    if not spec.firmware_code.exists():
        return FACTORY_VERSION
    return verify(spec.firmware_code.read_bytes(), spec.hardware)


def flash(spec: NodeSpec, image: bytes) -> None:
    draft = spec.firmware_code.with_suffix(".new")
    draft.write_bytes(image)
    draft.replace(spec.firmware_code)
