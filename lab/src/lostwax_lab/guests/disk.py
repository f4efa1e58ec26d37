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

_CLUSTER = 4096
# "Linux root (x86-64)" in the Discoverable Partitions Specification.
_ROOT_TYPE = "4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709"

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


def assemble(
    image: Path, size: int, esp: Path, layers: Sequence[Path], work: Path, sector: int = SECTOR
) -> None:
    """Write a disk of `size` bytes. The root is `layers`, tar files unpacked over each other.

    The root comes last, so that it can grow on a larger disk.
    """
    root_bytes = size - ROOT_START - MIB
    with image.open("wb") as file:
        file.truncate(size)
    _write_table(image, root_bytes, sector, work)
    _write_esp(image, esp, sector, work)
    _write_root(image, root_bytes, layers, work)
    run("fallocate", "--dig-holes", image)


def _write_table(image: Path, root_bytes: int, sector: int, work: Path) -> None:
    (work / "table").write_text(
        "label: gpt\n"
        f"name=esp, type=uefi, start={ESP_START // sector}, size={ESP_BYTES // sector}\n"
        f"name=root, type={_ROOT_TYPE}, start={ROOT_START // sector}, size={root_bytes // sector}\n"
    )
    # Only fdisk can be told the sector size of a file. Its command I loads a script.
    run("fdisk", "--sector-size", str(sector), image, cwd=work, stdin=b"I\ntable\nw\n")


def _write_esp(image: Path, tree: Path, sector: int, work: Path) -> None:
    volume = work / "esp.img"
    geometry = ("-F", "16", "-S", str(sector), "-s", str(_CLUSTER // sector))
    run("mkfs.fat", "-C", *geometry, "-n", "ESP", volume, str(ESP_BYTES // 1024))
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
