"""Remake a config drive for a disk with 4096-byte sectors.

Linux mounts no file system whose blocks are smaller than the disk's sectors. ISO 9660 has blocks
of 2048 bytes and FAT usually 512, so the files move to a FAT with sectors of the disk's size.
"""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pycdlib
from ironic.common import utils
from ironic.conf import CONF
from oslo_concurrency import processutils

from lostwax_ironic import config_drive
from lostwax_ironic.errors import BadConfigDrive

SECTOR_BYTES = 4096
MAX_FILES = 1000

_MIB = 1 << 20
_FAT_SECTOR_BYTES_AT = 11
# The size code 5 stands for 4096 bytes, of which 8 heads of 32 make a cylinder of one MiB.
_GEOMETRY = ("-S", "5", "-M", str(SECTOR_BYTES), "-c", "1", "-h", "8", "-s", "32")


def convert(drive: bytes) -> bytes:
    """Return a FAT image with large sectors that holds the files of an ISO 9660 or FAT image."""
    if not config_drive.is_iso(drive):
        if drive.startswith(SECTOR_BYTES.to_bytes(2, "little"), _FAT_SECTOR_BYTES_AT):
            return drive
        raise _refusal("it is a FAT image with smaller ones (see `mkfs.fat -S`)")
    with tempfile.TemporaryDirectory(prefix="lostwax-", dir=CONF.tempdir) as folder:
        tree = Path(folder, "files")
        tree.mkdir()
        try:
            mib = _unpack(drive, tree)
            image = ("-i", "drive.img")
            label = ("-v", "CONFIG-2")
            utils.execute("mformat", *image, "-C", "-t", mib, *_GEOMETRY, *label, "::", cwd=folder)
            if tops := sorted(tree.iterdir()):
                # A name that FAT cannot hold is an error, and mcopy asks nobody.
                options = ("-s", "-Q", "-D", "s", "-D", "A")
                utils.execute(
                    "mcopy", *image, *options, *tops, "::", cwd=folder, use_standard_locale=True
                )
        except processutils.ProcessExecutionError as error:
            raise _refusal(str(error.stderr).strip() or "FAT cannot hold its names") from error
        except OSError as error:
            raise _refusal(str(error)) from error
        return Path(folder, "drive.img").read_bytes()


def _unpack(drive: bytes, tree: Path) -> int:
    """Write the ISO's files below ``tree``, and return how many MiB a FAT needs for them."""
    # For the file system's own tables.
    needed = _MIB
    for count, (names, content) in enumerate(_entries(drive), 1):
        needed += len(content or b"") + 2 * SECTOR_BYTES
        if count > MAX_FILES or needed > config_drive.LIMIT_MIB * _MIB:
            raise _refusal(f"it has over {MAX_FILES} files or {config_drive.LIMIT_MIB - 1} MiB")
        if any(name in ("", ".", "..") or set(name) & set("/\0") for name in names):
            raise _refusal(f"it has a file named {names[-1]!r}")
        if content is None:
            tree.joinpath(*names).mkdir()
        else:
            tree.joinpath(*names).write_bytes(content)
    return -(-needed // _MIB)


def _entries(drive: bytes) -> Iterator[tuple[tuple[str, ...], bytes | None]]:
    """Yield each folder and file by the names on its path, a folder before what it holds."""
    disc = pycdlib.PyCdlib()
    try:
        disc.open_fp(io.BytesIO(drive))
        if not (disc.has_rock_ridge() or disc.has_joliet()):
            raise _refusal("it has neither Rock Ridge nor Joliet names")
        view = disc.get_rock_ridge_facade() if disc.has_rock_ridge() else disc.get_joliet_facade()
        pending: list[tuple[str, ...]] = [()]
        while pending:
            parent = pending.pop()
            _, folders, files = next(view.walk("/" + "/".join(parent)))
            for name in folders:
                pending.append((*parent, name))
                yield pending[-1], None
            for name in files:
                content = io.BytesIO()
                view.get_file_from_iso_fp(content, "/" + "/".join((*parent, name)))
                yield (*parent, name), content.getvalue()
    except BadConfigDrive:
        raise
    # On a damaged image, pycdlib raises Python's errors as well as its own.
    except Exception as error:
        raise _refusal(f"its ISO 9660 cannot be read ({error})") from error


def _refusal(cause: str) -> BadConfigDrive:
    return BadConfigDrive(
        f"The config drive cannot be made to fit the image's {SECTOR_BYTES}-byte sectors: {cause}. "
        "Pass it as a JSON object, or as a FAT image with such sectors"
    )
