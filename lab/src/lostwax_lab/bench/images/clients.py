"""A thousand nodes boot at once, and then one boots over a link that others have filled."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from lostwax_lab import wait
from lostwax_lab.bench.images import load
from lostwax_lab.bench.images.ground import Ground, Server
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError

_LOADER_FILES_MIB = (8, 12)
"""The kernel and the initramfs."""
_BOOT_MIB = 47
"""What a minimal Debian touches on its way to the login prompt, in whole chunks."""
_READ_CHUNKS = (1, 1, 1, 1, 2, 2, 2, 4, 8)
"""How long the OS's reads are, each as likely as the next."""

_COPIERS = 16
_BUSY_LINK = "1gbit"

Trace = list[tuple[int, int]]
"""Reads, each as its first chunk and its length in chunks."""


def boot_trace(image_mib: int) -> Trace:
    """A model of a boot: two files in reads of 1 MiB, then short reads all over. None overlap."""
    random = Random("boot")
    step = load.CHUNKS_PER_MIB
    trace = [(load.FIRST_CHUNK + mib * step, step) for mib in range(sum(_LOADER_FILES_MIB))]
    slot = max(_READ_CHUNKS)
    places = list(range(trace[-1][0] + step, load.FIRST_CHUNK + image_mib * step, slot))
    random.shuffle(places)
    left = (_BOOT_MIB - sum(_LOADER_FILES_MIB)) * step
    while left:
        trace.append((places.pop(), min(left, random.choice(_READ_CHUNKS))))
        left -= trace[-1][1]
    return trace


def measure(ground: Ground) -> Json:
    nodes, image_mib = (20, 128) if ground.quick else (1000, 384)
    raw = ground.noise_image("boot", image_mib)
    trace = boot_trace(image_mib)
    with load.cable() as cable, ground.serve(f"--wire={load.SERVICE}") as server:
        ground.say("Filling the service's memory cache, as a day's work would.")
        load.checked(
            cable.load("copy", *load.enrol(server, raw, "filler", 1), *load.span(image_mib))
        )
        ground.say(f"Booting {nodes} nodes at once.")
        options = load.enrol(server, raw, "node", nodes)
        storm = cable.load("replay", *options, _trace_option(ground, trace))
        rss_mib = server.peak_rss_mib()
        ground.say(f"Reading beside {_COPIERS} copies on a link of {_BUSY_LINK}.")
        short_reads = _trace_option(ground, trace[-(10 if ground.quick else 100) :])
        busy_link = _share_a_link(cable, server, raw, short_reads, 8 if ground.quick else 48)
    return {
        "clients": storm.pop("nodes"),
        "client_failures": storm.pop("failures"),
        "rss_mib": rss_mib,
        "trace": {"reads": len(trace), "mib": _BOOT_MIB},
        "mib_per_second": round(load.mib_per_second(storm)),
        **storm,
        "busy_link": busy_link,
    }


def _trace_option(ground: Ground, trace: Trace) -> str:
    file = ground.folder / f"trace-{len(trace)}.json"
    file.write_text(json.dumps(trace))
    return f"--trace={file}"


def _share_a_link(cable: load.Cable, server: Server, raw: Path, trace: str, copy_mib: int) -> Json:
    """How long a guest's reads take alone, and while background copies fill the link."""
    cable.limit(_BUSY_LINK)
    guest = ("replay", *load.enrol(server, raw, "guest", 1), trace, "--pause-ms=20")
    copiers = ("copy", *load.enrol(server, raw, "copier", _COPIERS), "--window=8")
    alone = load.checked(cable.load(*guest))

    def is_copying() -> bool:
        copier = server.api.get("/v1/deployments?node=copier-0")["deployments"][0]
        return bool(copier["served_bytes"])

    with ThreadPoolExecutor() as pool:
        copying = pool.submit(cable.load, *copiers, *load.span(1, passes=copy_mib))
        wait.until(lambda: copying.done() or is_copying(), "the copies to start", 60, 0.02)
        beside = load.checked(cable.load(*guest))
        if copying.done():
            load.checked(copying.result())
            raise LabError("The copies ended before the reads did. Run it on a quieter machine.")
        copies = load.checked(copying.result())
    return {
        "read_ms_alone": alone["read_ms"],
        "read_ms": beside["read_ms"],
        "copy_heartbeat_ms": copies["heartbeat_ms"],
        "copy_mib_per_second": round(load.mib_per_second(copies)),
        "copy_fairness": copies["fairness"],
    }
