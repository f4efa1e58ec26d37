"""NBD: the image service against nbdkit's file plug-in, warm, as nbdcopy reads them in order.

Warm means that nbdkit has the whole file in the page cache, and that we have the whole image in
our cache of checked chunks. A second figure is for the default cache, which the image overflows:
most chunks are then read from the page cache and hashed again, which nbdkit never does.
"""

import hashlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from lostwax_lab import host, wait
from lostwax_lab.bench import figures
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.machine.hardware import MIB

_NAME = "noise"
_PEER_PORT = 10809
_CLIENTS = {"default_client": (), "one_connection": ("--connections=1",)}


def measure(ground: Ground) -> Json:
    image_mib, rounds = (24, 2) if ground.quick else (768, 9)
    raw = ground.folder / "noise.raw"
    random = Random(0)
    with raw.open("wb") as file:
        file.writelines(random.randbytes(MIB) for _ in range(image_mib))
    with raw.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    ground.images("import", raw, "--name", _NAME)
    ground.images("export", _NAME, "--nbd")

    caches = {"within_cache": image_mib * 4 // 3, "beyond_cache": image_mib // 3}
    found: Json = {"image_mib": image_mib}
    with _nbdkit(raw) as peer:
        _check(peer, digest)
        for case, cache_mib in caches.items():
            ground.say(f"NBD: {image_mib} MiB of noise, with a cache of {cache_mib} MiB")
            options = ("--wire=127.0.0.1:0", "--nbd=127.0.0.1:0", f"--memory-cache={cache_mib}MiB")
            with ground.serve(*options) as server:
                ours = f"nbd://{server.addresses['nbd']}/{_NAME}"
                _check(ours, digest)
                found[case] = {
                    client: _compare(ours, peer, arguments, image_mib, rounds)
                    for client, arguments in _CLIENTS.items()
                } | {"memory_cache_mib": cache_mib, "peak_rss_mib": server.peak_rss_mib()}
    return {
        "vs_nbdkit": found["within_cache"]["default_client"]["ratio"],
        "vs_nbdkit_beyond_cache": found["beyond_cache"]["default_client"]["ratio"],
        **found,
    }


@contextmanager
def _nbdkit(raw: Path) -> Iterator[str]:
    ready = raw.with_suffix(".pid")
    command = [
        *(host.program("nbdkit"), "--foreground", "--readonly", f"--pidfile={ready}"),
        *("--ipaddr=127.0.0.1", f"--port={_PEER_PORT}", "file", str(raw)),
    ]
    with subprocess.Popen(command) as server:
        try:
            wait.until(ready.exists, "nbdkit to listen", timeout=30)
            yield f"nbd://127.0.0.1:{_PEER_PORT}"
        finally:
            server.kill()


def _check(url: str, digest: bytes) -> None:
    """Read it all, which also warms the server."""
    read = hashlib.sha256()
    with subprocess.Popen([host.program("nbdcopy"), url, "-"], stdout=subprocess.PIPE) as client:
        assert client.stdout
        while piece := client.stdout.read(MIB):
            read.update(piece)
    if client.returncode or read.digest() != digest:
        raise LabError(f"What nbdcopy read from {url} is not the image.")


def _compare(ours: str, peer: str, arguments: tuple[str, ...], mib: int, rounds: int) -> Json:
    rates: dict[str, list[float]] = {ours: [], peer: []}
    for turn in range(rounds):
        for url in (ours, peer) if turn % 2 else (peer, ours):
            began = time.perf_counter()
            host.run("nbdcopy", *arguments, url, "null:")
            rates[url].append(mib / (time.perf_counter() - began))
    return {
        "ratio": round(statistics.median(rates[ours]) / statistics.median(rates[peer]), 2),
        "lostwax_mib_per_s": figures.spread(rates[ours]),
        "nbdkit_mib_per_s": figures.spread(rates[peer]),
        "nbdkit_vs_nbdkit": figures.noise(rates[peer]),
    }
