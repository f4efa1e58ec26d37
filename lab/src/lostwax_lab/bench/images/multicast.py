"""What the service sends to a rack that copies one image over lossy links, over one copy."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from lostwax_lab import host
from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.bench.images import load
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.clients.http import Json
from lostwax_lab.network import sent_bytes

NODES = 16
LOSS_PERCENT = 1
STAGGER_MS = 50
GROUP = "239.76.87.1:7472"

_LOSSY = f"--loss={LOSS_PERCENT}"
_SIDES = {
    "one_copy": (1, ["--unicast"]),
    "multicast": (NODES, [_LOSSY]),
    "staggered": (NODES, [_LOSSY, f"--stagger={STAGGER_MS}"]),
    "unicast": (NODES, [_LOSSY, "--unicast"]),
}


@dataclass(frozen=True)
class Run:
    mib: int
    sent_bytes: int
    """All that left the service's interface, with its Ethernet headers."""
    seconds: float
    shared: float
    """The part of the nodes' chunks that a group brought, or began to."""


def measure(ground: Ground) -> Json:
    mib, rounds = (16, 2) if ground.quick else (128, 2)
    raw = ground.noise_image("shared", mib)
    runs = defaultdict[str, list[Run]](list)
    with (
        load.cable() as cable,
        ground.serve(f"--wire={load.SERVICE}", f"--multicast={GROUP}") as server,
    ):
        # With segmentation offload, the counter would have one header for a run of datagrams.
        host.run("ip", "link", "set", load.SERVERS_END, "gso_max_segs", "1")
        for seed in range(rounds):
            for side, (nodes, options) in _SIDES.items():
                ground.say(f"multicast: {side}, round {seed + 1} of {rounds}")
                roster = load.enrol(server, raw, f"{side}-{seed}", nodes)
                # The peer is that much slower, and has no start-up to spread over the image.
                size = mib // 8 if side == "unicast" else mib
                before = sent_bytes(load.SERVERS_END)
                found = cable.load("share", *roster, *load.span(size), f"--seed={seed}", *options)
                shared = found["shared_bytes"] / found["bytes"]
                sent = sent_bytes(load.SERVERS_END) - before
                runs[side].append(Run(size, sent, found["seconds"], shared))
    setting = {"nodes": NODES, "loss_percent": LOSS_PERCENT, "stagger_ms": STAGGER_MS}
    return report(runs) | setting


def report(runs: dict[str, list[Run]]) -> Json:
    copies = [run.sent_bytes / run.mib for run in runs["one_copy"]]
    one_copy = statistics.median(copies)
    sides: Json = {
        side: {
            "bytes_vs_image": spread([run.sent_bytes / run.mib / one_copy for run in of_side]),
            "mib": of_side[0].mib,
            "mib_per_second_each": spread([run.mib / run.seconds for run in of_side]),
            "seconds": spread([run.seconds for run in of_side]),
            "shared": spread([run.shared for run in of_side]),
        }
        for side, of_side in runs.items()
    }
    return {
        "multicast_bytes_vs_image": sides["multicast"]["bytes_vs_image"]["median"],
        "one_copy_bytes_per_mib": round(one_copy),
        "one_copy_noise": noise(copies),
        **sides,
    }
