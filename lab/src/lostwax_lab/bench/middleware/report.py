"""The benchmark's figures, from its turns."""

import statistics
from collections.abc import Mapping

from lostwax_lab.bench import figures
from lostwax_lab.bench.middleware.database import OURS, Turn
from lostwax_lab.clients.http import Json

INSERT = "insert_"
SCANS = ("scan_cold", "scan_cached")
TARGETS = {
    "crossings_vs_virtio": "at most 0.5",
    "worst_speedup": "at least 1.0",
    "best_speedup": "at least 1.32",
}

Turns = dict[str, dict[str, list[Turn]]]
"""By workload, and then by engine."""


def _ratio(ours: float, peer: float) -> float | None:
    return round(ours / peer, 3) if peer else None


def _total(turns: list[Turn], of: str = "kicks", with_later: bool = True) -> int:
    return sum(turn.counts[of] + turn.later[of] * with_later for turn in turns)


def _per_row(sides: Mapping[str, list[Turn]], of: str) -> Json:
    return {
        name: round(_total(turns, of) / sum(turn.rows for turn in turns), 4)
        for name, turns in sides.items()
    }


def _compare(sides: Mapping[str, list[Turn]]) -> Json:
    rates = {name: [it.rows / it.seconds for it in turns] for name, turns in sides.items()}
    medians = {name: statistics.median(each) for name, each in rates.items()}
    peer = max(medians.keys() - {OURS}, key=medians.__getitem__)
    return {
        "peer": peer,
        "crossings_vs_virtio": _ratio(_total(sides[OURS]), _total(sides[peer])),
        "speedup": round(medians[OURS] / medians[peer], 2),
        "peer_vs_peer": figures.noise(rates[peer]),
        "kicks_per_row": _per_row(sides, "kicks"),
        "requests_per_row": _per_row(sides, "requests"),
        "rows_per_second": {name: figures.spread(each) for name, each in rates.items()},
    }


def summarize(turns: Turns) -> Json:
    workloads = {name: _compare(sides) for name, sides in turns.items()}
    inserts = [each for name, each in workloads.items() if name.startswith(INSERT)]
    ours = [turn for sides in turns.values() for turn in sides[OURS]]
    peers = [turn for name, sides in turns.items() for turn in sides[workloads[name]["peer"]]]
    return {
        "crossings_vs_virtio": _ratio(_total(ours), _total(peers)),
        "crossings_without_write_back": _ratio(_total(ours), _total(peers, with_later=False)),
        "requests_vs_virtio": _ratio(_total(ours, "requests"), _total(peers, "requests")),
        "worst_speedup": min(each["speedup"] for each in inserts),
        "best_speedup": max(each["speedup"] for each in inserts),
        "peer_vs_peer": round(statistics.median(each["peer_vs_peer"] for each in inserts), 3),
        "workloads": workloads,
    }


def describe(result: Json) -> str:
    lines = [f"{key}: {result[key]} ({target})" for key, target in TARGETS.items()]
    for name, each in result["workloads"].items():
        peer, kicks = each["peer"], each["kicks_per_row"]
        lines.append(
            f"{name}: {kicks[OURS]} kicks a row against {peer}'s {kicks[peer]}, "
            f"and {each['speedup']} times its speed"
        )
    lines.append("Emulation slows the guest and so flatters any offload: trust the kicks first.")
    return "\n".join(lines)
