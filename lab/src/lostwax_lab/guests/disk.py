"""Lays out a sparse GPT disk, an ESP and an ext4 root, with no mount and no privilege."""

import tarfile
from collections.abc import Sequence
from pathlib import Path

from lostwax_lab.guests.commands import run

MIB = 1 << 20
SECTOR = 512
ESP_START = 1 * MIB
ESP_BYTES = 32 * MIB
ROOT_START = ESP_START + ESP_BYTES
FILES = Path(__file__).parent / "files"

# Unpacking and mke2fs share one fakeroot session, which remembers owners and device nodes.
_MAKE_ROOT = """
image=$1 options=$2 size=$3 tree=$4
shift 4
for layer; do
    tar --extract --numeric-owner --no-overwrite-dir --directory "$tree" --file "$layer"
done
mke2fs -q -F -t ext4 -T default -L root -E "$options" -d "$tree" "$image" "$size"
"""


def pack(tree: Path, archive: Path) -> Path:
    """Make a root layer of `tree`: all is root's, with modes that ignore the builder's umask."""

    def normalize(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    with tarfile.open(archive, "w") as tar:
        tar.add(tree, arcname=".", filter=normalize)
    return archive


def assemble(image: Path, size: int, esp: Path, layers: Sequence[Path], work: Path) -> None:
    """Write a disk of `size` bytes. The root is `layers`, tar files unpacked over each other.

    The root comes last, so that it can grow on a larger disk.
    """
    root_bytes = size - ROOT_START - MIB
    with image.open("wb") as file:
        file.truncate(size)
    run(
        "sgdisk",
        *_partition(1, "esp", "ef00", ESP_START, ESP_BYTES),
        *_partition(2, "root", "8304", ROOT_START, root_bytes),
        image,
    )
    _write_esp(image, esp, work)
    _write_root(image, root_bytes, layers, work)
    run("fallocate", "--dig-holes", image)


def _partition(number: int, name: str, kind: str, start: int, length: int) -> list[str]:
    first, last = start // SECTOR, (start + length) // SECTOR - 1
    return [
        f"--new={number}:{first}:{last}",
        f"--typecode={number}:{kind}",
        f"--change-name={number}:{name}",
    ]


def _write_esp(image: Path, tree: Path, work: Path) -> None:
    volume = work / "esp.img"
    run("mkfs.fat", "-C", "-F", "16", "-n", "ESP", volume, str(ESP_BYTES // 1024))
    run("mcopy", "-s", "-i", volume, *sorted(tree.iterdir()), "::")
    with image.open("r+b") as file:
        file.seek(ESP_START)
        file.write(volume.read_bytes())


def _write_root(image: Path, length: int, layers: Sequence[Path], work: Path) -> None:
    tree = work / "unpacked"
    tree.mkdir()
    tree.chmod(0o755)
    # Left lazy, the guest would spend its first minutes zeroing inode tables.
    options = f"offset={ROOT_START},lazy_itable_init=0,lazy_journal_init=0,nodiscard"
    arguments = [image, options, f"{length // 1024}k", tree, *layers]
    run("fakeroot", "sh", "-ec", _MAKE_ROOT, "make-root", *map(str, arguments))
