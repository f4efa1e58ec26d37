"""Whether cost grows faster than the job: with the disk, with the image and with the nodes."""

import os
from collections.abc import Callable, Sequence

from lostwax_lab.bench import images
from lostwax_lab.bench.scale import disk
from lostwax_lab.clients.http import Json

PARTS = ("disk", "image", "nodes")


def run(parts: Sequence[str], quick: bool, say: Callable[[str], None]) -> Json:
    """Each part has its costs for a `usual` job and a `large` one, and their `growth`."""
    found = {
        part: disk.measure(quick, say)
        if part == "disk"
        else images.run_apart(f"{__name__}.{part}", quick)
        for part in dict.fromkeys(parts)
    }
    worst = {f"{part}_growth": max(it["growth"].values()) for part, it in found.items()}
    return worst | {"parts": found, "quick": quick, "host_cpus": len(os.sched_getaffinity(0))}


def describe(result: Json) -> str:
    lines = []
    for name, part in result["parts"].items():
        lines.append(f"{name:32}{'usual':>12}{'large':>12}{'growth':>10}")
        lines += [
            f"  {key:30}{cost:>12}{part['large'][key]:>12}{part['growth'].get(key, ''):>10}"
            for key, cost in part["usual"].items()
        ]
    return "\n".join(lines)
