"""Turn every form of config drive that Ironic's API takes into a raw file-system image."""

import base64
import gzip
import io
import zlib

from ironic.conductor import configdrive_utils
from ironic.objects.node import Node

from lostwax_ironic import download
from lostwax_ironic.errors import BadConfigDrive

LIMIT_MIB = 64
_GZIP_MAGIC = b"\x1f\x8b"


def render(node: Node) -> bytes | None:
    """Return the node's config drive as an ISO 9660 or FAT image, if it has one."""
    try:
        drive = configdrive_utils.get_configdrive_image(node)
    except RuntimeError as error:
        raise BadConfigDrive(f"Cannot build the config drive: {error}") from error
    if not drive:
        return None

    if download.is_url(drive):
        # Leave room for base64.
        data = download.fetch(drive, what="config drive", limit_mib=LIMIT_MIB * 3 // 2)
    elif "://" in drive:
        raise BadConfigDrive(problem="is at a URL that is neither http nor https")
    else:
        data = drive.encode()
    if not (data.startswith(_GZIP_MAGIC) or _is_file_system(data)):
        data = _from_base64(data)
    if data.startswith(_GZIP_MAGIC):
        data = _gunzip(data)

    if len(data) > LIMIT_MIB << 20:
        raise BadConfigDrive(f"The config drive is larger than {LIMIT_MIB} MiB: make it smaller")
    if not _is_file_system(data):
        raise BadConfigDrive(problem="holds no ISO 9660 or FAT file system")
    return data


def is_iso(data: bytes) -> bool:
    """Tell an ISO 9660 image by its first volume descriptor."""
    return data.startswith(b"\x01CD001", 0x8000)


def _is_file_system(data: bytes) -> bool:
    return is_iso(data) or data.startswith(b"\x55\xaa", 510)


def _from_base64(data: bytes) -> bytes:
    try:
        return base64.b64decode(b"".join(data.removeprefix(b"\xef\xbb\xbf").split()), validate=True)
    except ValueError as error:
        raise BadConfigDrive(problem="is not valid base64") from error


def _gunzip(data: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as unpacked:
            return unpacked.read((LIMIT_MIB << 20) + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadConfigDrive(problem=f"is cut off or damaged ({error})") from error
