"""Random reads of 4 KiB, by libblkio over vhost-user."""

import itertools
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lostwax_lab import host, paths
from lostwax_lab.bench.board.programs import BLOCK, GUEST_SOCKET, Ground, Program
from lostwax_lab.clients.http import Json

QSD = "qemu-storage-daemon"
DEPTH = 32

_SERVERS = {
    "direct": ["direct"],
    "iobond": ["iobond"],
    "qsd": [
        f"{aio}{thread}"
        for aio in ("io_uring", "threads", "native")
        for thread in ("", "+iothread")
    ],
}
_WAITS = ("interrupts", "polling")
_LIMITS = {"iops": (25_000, 1), "disk_bytes": (300_000_000, BLOCK)}
"""Those of BM-Hive's instances, with what one read costs."""


def _reader(folder: Path, waits: str = "interrupts") -> Program:
    options = [f"--depth={DEPTH}", *(["--poll"] if waits == "polling" else [])]
    return Program(folder, paths.program("lostwax-board-load"), "read", GUEST_SOCKET, *options)


def _qsd(ground: Ground, folder: Path, mode: str) -> Program:
    aio, _, thread = mode.partition("+")
    cache = ",cache.direct=on" if aio == "native" else ""
    export = (
        f"vhost-user-blk,id=it,node-name=disk,writable=on,addr.type=unix,addr.path={GUEST_SOCKET}"
    )
    (folder / "volume").symlink_to(ground.volume)
    return Program(
        folder,
        host.program(QSD),
        *("--object", "iothread,id=io,poll-max-ns=200000"),
        *("--blockdev", f"file,node-name=disk,filename=volume,aio={aio}{cache}"),
        *("--export", export + (",iothread=io" if thread else "")),
        *("--pidfile", "ready"),
    )


def _measure(ground: Ground, server: str, waits: str, seconds: float) -> Json:
    def read(reader: Program) -> Json:
        reader.ask(seconds / 4)
        return reader.ask(seconds)

    folder = ground.new_folder()
    # The host may have dropped some of it from the cache.
    host.run("dd", f"if={ground.volume}", "of=/dev/null", "bs=1M")
    if server in _SERVERS["qsd"]:
        with _qsd(ground, folder, server) as peer:
            peer.await_file(folder / "ready")
            with _reader(folder, waits) as reader:
                return read(reader)
    options = ["--iobond"] if server == "iobond" else []
    with ground.host(folder, *options) as ours, _reader(folder, waits) as reader:
        result = read(reader)
        ground.note_memory(ours.answer())
        return result


def compare(ground: Ground) -> tuple[dict[str, str], dict[str, list[Json]]]:
    """Each side's best mode by a short trial, and then its runs in that mode, in turns."""
    plan, best = ground.plan, {}
    for side, servers in _SERVERS.items():
        trials = {}
        for mode in itertools.product(servers, _WAITS):
            trials[mode] = _measure(ground, *mode, plan.seconds / 2)["iops"]
            ground.say(f"trial of {side} ({', '.join(mode)}): {trials[mode]:.0f} IOPS")
        best[side] = max(trials, key=trials.__getitem__)
    runs: dict[str, list[Json]] = {side: [] for side in best}
    for _, side in itertools.product(range(plan.rounds), best):
        runs[side].append(_measure(ground, *best[side], plan.seconds))
        ground.say(f"{side}: {runs[side][-1]['iops']:.0f} IOPS")
    return {side: ", ".join(mode) for side, mode in best.items()}, runs


@contextmanager
def _board(ground: Ground) -> Iterator[tuple[Program, Program]]:
    folder = ground.new_folder()
    with ground.host(folder, "--iobond") as ours, _reader(folder) as reader:
        ours.answer()
        yield ours, reader


def limit_errors(ground: Ground) -> dict[str, float]:
    """Each limit is set while the board runs, and the burst that it allows is used up first."""
    errors = {}
    with _board(ground) as (ours, reader):
        for name, (limit, cost) in _LIMITS.items():
            ours.ask(json.dumps({name: limit}))
            reader.ask(ground.plan.seconds / 4)
            errors[name] = abs(reader.ask(ground.plan.seconds)["iops"] * cost / limit - 1)
    return errors


def upgrade_pauses(ground: Ground) -> list[float]:
    """The longest that any read took, in each of some runs in which the back end is replaced."""
    pauses = []
    with _board(ground) as (ours, reader):
        for _ in range(2 * ground.plan.rounds):
            reader.tell(1)
            time.sleep(0.25)
            backend = ours.ask("replace")
            pauses.append(reader.answer()["longest_us"] / 1e3)
            ground.note_memory(backend)
    return pauses
