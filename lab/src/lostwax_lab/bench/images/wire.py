"""One node's sealed copy against vblade's plain one, over the same cable."""

import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.bench import figures
from lostwax_lab.bench.images import load
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.clients.http import Json

MTUS = (1500, 9000)

_BUFFER_COUNTS = (16, 256)
"""vblade's default, and as many bytes in flight as a node has, or more. The better one counts."""


@dataclass(frozen=True)
class _Disk:
    raw: Path
    mib: int
    node: tuple[str, ...]


def measure(ground: Ground) -> Json:
    # The service's memory cache has 256 MiB.
    sizes = {"cached": 16, "large": 32} if ground.quick else {"cached": 192, "large": 512}
    raws = {name: ground.noise_image(name, mib) for name, mib in sizes.items()}
    with load.cable() as cable, ground.serve(f"--wire={load.SERVICE}") as server:
        cached, large = (
            _Disk(raws[name], mib, load.enrol(server, raws[name], name, 1))
            for name, mib in sizes.items()
        )
        found = {f"mtu_{mtu}": _compare(ground, cable, mtu, cached, large) for mtu in MTUS}
    return {"vs_vblade": min(at["vs_vblade"] for at in found.values()), "mib": sizes, **found}


def _compare(ground: Ground, cable: load.Cable, mtu: int, cached: _Disk, large: _Disk) -> Json:
    ground.say(f"Reading from the service and from vblade in turns, with an MTU of {mtu}.")
    cable.set_mtu(mtu)

    def ours(disk: _Disk, passes: int, *options: str) -> float:
        span = load.span(disk.mib, passes)
        copy = cable.load("copy", *disk.node, f"--mtu={mtu}", "--poll", *span, *options)
        return load.mib_per_second(load.checked(copy))

    def vblade(buffers: int) -> float:
        return _read_vblade(cable, cached, buffers, passes=1 if mtu == min(MTUS) else 3)

    trials = {buffers: vblade(buffers) for buffers in _BUFFER_COUNTS}
    best = max(trials, key=trials.__getitem__)
    # This fills the service's cache.
    ours(cached, 2)
    turns = [(ours(cached, 3), vblade(best)) for _ in range(2 if ground.quick else 5)]
    sealed, plain = [turn[0] for turn in turns], [turn[1] for turn in turns]
    unaided = [ours(cached, 2, "--no-offload") for _ in range(2)]
    uncached = [ours(large, 1) for _ in range(2)]

    def ratio(rates: list[float]) -> float:
        return round(statistics.median(rates) / statistics.median(plain), 2)

    return {
        "vs_vblade": ratio(sealed),
        "vs_vblade_without_client_offload": ratio(unaided),
        "vs_vblade_beyond_cache": ratio(uncached),
        "vblade_vs_itself": figures.noise(plain),
        "vblade_buffers": best,
        "mib_per_second": {
            "lostwax": figures.spread(sealed),
            "vblade": figures.spread(plain),
            "lostwax_without_client_offload": figures.spread(unaided),
            "lostwax_beyond_cache": figures.spread(uncached),
            "vblade_by_buffers": {buffers: round(rate, 2) for buffers, rate in trials.items()},
        },
    }


def _read_vblade(cable: load.Cable, disk: _Disk, buffers: int, passes: int) -> float:
    """Each run has its own vblade, so that none listens while the other side is measured."""
    command = [host.program("vblade"), "-r", f"-b{buffers}", "0", "0", load.SERVERS_END]
    with subprocess.Popen([*command, disk.raw], stdout=subprocess.DEVNULL) as vblade:
        try:
            where = (f"--interface={load.CLIENTS_END}", f"--image={disk.raw}")
            return load.mib_per_second(cable.load("aoe", *where, *load.span(disk.mib, passes)))
        finally:
            vblade.kill()
