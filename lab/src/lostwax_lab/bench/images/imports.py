"""How long an import takes beside qemu-img, and how much memory a large one needs."""

import os
import shutil
import struct
import subprocess
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import median

from lostwax_lab import host, paths
from lostwax_lab.bench import figures
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.guests import catalog
from lostwax_lab.guests.commands import run
from lostwax_lab.machine.hardware import MIB

NAME = "image"
CLUSTER = 64 << 10
"""qemu-img's default, and also the size of the store's chunks."""
FILLER = bytes(range(256)) * (CLUSTER // 256)
SAMPLE_SECONDS = 0.05

# From qcow2's specification.
L1_OFFSET_FIELD = 40
L2_ENTRIES = CLUSTER // 8
COMPRESSED = 1 << 62
SECTOR_COUNT_SHIFT = 54


def measure(ground: Ground) -> Json:
    if ground.quick:
        plain, rounds, sizes = ground.folder / "plain.qcow2", 2, (64 * MIB, 512 * MIB)
        run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", catalog.ensure("small"), plain)
    else:
        plain, rounds, sizes = catalog.ensure("debian"), 5, (4096 * MIB, 40960 * MIB)
    ground.say("imports: compressing the clusters, as Debian does")
    compressed = ground.folder / "compressed.qcow2"
    run("qemu-img", "convert", "-c", "-W", "-f", "qcow2", "-O", "qcow2", plain, compressed)

    speed = {"zlib": _race(ground, compressed, rounds), "plain": _race(ground, plain, rounds)}
    memory = [_memory(ground, size) for size in sizes]
    return {
        "import_vs_qemu_img": speed["zlib"]["ratio"],
        "import_rss_mib": max(found["rss_mib"] for found in memory),
        "clusters": speed,
        "memory": memory,
    }


def _race(ground: Ground, image: Path, rounds: int) -> Json:
    """Both read a cached file. Ours flushes what it writes, and qemu-img by default does not."""
    ground.say(f"imports: timing {image.name}")
    raw = ground.folder / "converted.raw"
    digest = host.run("sha256sum", image).split()[0]
    ours, convert, checksum = [], [], []
    for _ in range(rounds):
        _clear(ground)
        convert.append(_time("qemu-img", "convert", "-f", "qcow2", "-O", "raw", image, raw))
        checksum.append(_time("sha256sum", image))
        raw.unlink()
        _clear(ground)
        ours.append(_time(*_images(ground), "import", image, "--name", NAME, "--checksum", digest))

    run("qemu-img", "convert", "-f", "qcow2", "-O", "raw", image, raw)
    with raw.open("rb") as file:
        _compare(ground, iter(lambda: file.read(MIB), b""))
    raw.unlink()
    peer = [sum(pair) for pair in zip(convert, checksum, strict=True)]
    return {
        "ratio": round(median(ours) / median(peer), 2),
        "file_mib": image.stat().st_size // MIB,
        "lostwax_s": figures.spread(ours),
        "peer_s": figures.spread(peer),
        "qemu_img_s": figures.spread(convert),
        "sha256sum_s": figures.spread(checksum),
        "peer_vs_peer": figures.noise(peer),
    }


def _memory(ground: Ground, size: int) -> Json:
    ground.say(f"imports: a full disk of {size // MIB} MiB")
    image = ground.folder / "full.qcow2"
    _write_full_qcow2(image, size)
    _clear(ground)
    start = time.monotonic()
    peaks = _peaks_kib([*_images(ground), "import", image, "--name", NAME])
    seconds = time.monotonic() - start
    _compare(ground, (_label(index) + FILLER[8:] for index in range(size // CLUSTER)))
    return {
        "disk_mib": size // MIB,
        "rss_mib": round(sum(peaks) / 1024, 1),
        "by_process_mib": [round(peak / 1024, 1) for peak in peaks],
        "seconds": round(seconds, 1),
    }


def _label(cluster: int) -> bytes:
    return cluster.to_bytes(8)


def _write_full_qcow2(path: Path, size: int) -> None:
    """Give every cluster of an empty image other bytes: its label, and then the filler.

    qemu-img would take many minutes to compress them. Reference counts, which no reader needs, are
    left as they are.
    """
    run("qemu-img", "create", "-f", "qcow2", "-o", f"cluster_size={CLUSTER}", path, str(size))
    stored_block = struct.pack("<BHH", 0, 8, 0xFFFF - 8)
    filler = zlib.compress(FILLER[8:], wbits=-12)
    clusters, l1 = size // CLUSTER, []
    with path.open("r+b") as file:
        (l1_offset,) = struct.unpack_from(">Q", file.read(512), L1_OFFSET_FIELD)
        file.seek(0, os.SEEK_END)
        for first in range(0, clusters, L2_ENTRIES):
            l2 = [0] * L2_ENTRIES
            for index in range(first, min(first + L2_ENTRIES, clusters)):
                start = file.tell()
                file.write(stored_block + _label(index) + filler)
                more_sectors = (file.tell() - 1) // 512 - start // 512
                l2[index - first] = COMPRESSED | more_sectors << SECTOR_COUNT_SHIFT | start
            l1.append(file.seek(-file.tell() % CLUSTER, os.SEEK_CUR))
            file.write(struct.pack(f">{L2_ENTRIES}Q", *l2))
        file.seek(l1_offset)
        file.write(struct.pack(f">{len(l1)}Q", *l1))


def _peaks_kib(command: list[str | Path]) -> list[int]:
    """The peak of each process in the command's tree. Their sum is no less than the tree's peak."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as root:
        peaks = {root.pid: 0}
        while not (ended := os.wait4(root.pid, os.WNOHANG))[0]:
            for status in Path("/proc").glob("[0-9]*/status"):
                # A process may end, or have ended, while it is looked at.
                with suppress(OSError, KeyError):
                    fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
                    if int(fields["PPid"]) in peaks:
                        peaks[int(fields["Pid"])] = int(fields["VmHWM"].split()[0])
            time.sleep(SAMPLE_SECONDS)
        root.returncode = os.waitstatus_to_exitcode(ended[1])
    if root.returncode:
        raise LabError("The import failed; its own words are above.")
    return list((peaks | {root.pid: ended[2].ru_maxrss}).values())


def _compare(ground: Ground, expected: Iterable[bytes]) -> None:
    with subprocess.Popen([*_images(ground), "get", NAME, "-"], stdout=subprocess.PIPE) as get:
        got = get.stdout
        assert got
        if any(got.read(len(piece)) != piece for piece in expected) or got.read(1):
            raise LabError("The imported image differs from its source.")


def _images(ground: Ground) -> tuple[Path, str]:
    return paths.image_service(), f"--store={ground.store}"


def _clear(ground: Ground) -> None:
    """Empty the store, and leave no dirty pages for the next side to wait for."""
    shutil.rmtree(ground.store, ignore_errors=True)
    os.sync()


def _time(program: str | Path, *arguments: str | Path) -> float:
    start = time.monotonic()
    host.run(str(program), *arguments)
    return time.monotonic() - start
