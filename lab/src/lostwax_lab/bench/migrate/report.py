"""From the migrations' samples to the benchmark's figures."""

import os
import statistics
from dataclasses import dataclass

from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.clients.http import Json
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.network import LINK_RATE

LIMITS = {"downtime_ms": 600, "paused_mib": 4, "sent_vs_ram": 0.35, "resident_exits_per_s": 25}

FORCED: dict[str, str] = {}
"""The reasons for an exit that only the emulator needs, each with why. They are counted apart."""


@dataclass(frozen=True)
class Sample:
    """One migration."""

    gap_ms: float
    """The pinger's longest, from the request to the end."""
    gap_at_move_ms: float
    own_pause_ms: float
    """By the account of whoever moved the guest."""
    paused_bytes: int
    memory_sent_bytes: int
    seconds: float


def _side(samples: list[Sample], gaps: list[float], memory_bytes: int) -> Json:
    fresh, *loaded = samples
    return {
        "downtime_ms": spread(gaps),
        "downtime_noise": noise(gaps),
        "longest_gap_ms": spread([sample.gap_ms for sample in loaded]),
        "gap_at_move_ms": spread([sample.gap_at_move_ms for sample in loaded]),
        "own_pause_ms": spread([sample.own_pause_ms for sample in loaded]),
        "paused_mib": spread([sample.paused_bytes / MIB for sample in loaded]),
        "seconds": spread([sample.seconds for sample in loaded]),
        "sent_vs_ram": round(fresh.memory_sent_bytes / memory_bytes, 3),
    }


def summarize(ours: list[Sample], qemu: list[Sample], exits: Json, memory_bytes: int) -> Json:
    """Each side's first sample is of the freshly booted guest, and the others of the loaded one."""
    our_gaps = [sample.gap_ms for sample in ours[1:]]
    # The odd size of its memory stalls the peer as it begins, which is our doing.
    its_gaps = [sample.gap_at_move_ms for sample in qemu[1:]]
    sides = {
        "ours": _side(ours, our_gaps, memory_bytes),
        "qemu": _side(qemu, its_gaps, memory_bytes),
    }
    downtime, peer = map(statistics.median, (our_gaps, its_gaps))
    rates = exits["by_reason"]
    counted = sum(rate for name, rate in rates.items() if name != "cpuid" and name not in FORCED)
    return {
        "downtime_ms": round(downtime),
        "paused_mib": sides["ours"]["paused_mib"]["median"],
        "downtime_vs_qemu": round(downtime / peer, 2),
        "sent_vs_ram": sides["ours"]["sent_vs_ram"],
        "resident_exits_per_s": round(counted, 1),
        "forced_exits_per_s": round(sum(rates[name] for name in FORCED), 1),
        "forced_exits": FORCED,
        "exits": exits | {"by_reason": {name: round(rate, 1) for name, rate in rates.items()}},
        **sides,
        "memory_mib": memory_bytes // MIB,
        "link": LINK_RATE,
        "host_cpus": len(os.sched_getaffinity(0)),
    }


def describe(result: Json) -> str:
    lines = [
        f"{key:24}{result[key]:<8}{'within' if result[key] <= limit else 'OVER'} the limit, {limit}"
        for key, limit in LIMITS.items()
    ]
    lines += [f"{key:24}{result[key]}" for key in ("downtime_vs_qemu", "forced_exits_per_s")]
    for side in ("ours", "qemu"):
        gaps = result[side]["downtime_ms"]
        lines.append(f"{side:24}silent for {gaps['median']} ms ({gaps['min']} to {gaps['max']})")
    return "\n".join(lines)
