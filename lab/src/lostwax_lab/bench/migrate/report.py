"""From the migrations' samples to the benchmark's figures."""

import os
import statistics
from dataclasses import dataclass

from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.clients.http import Json
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.rack.network import LINK_RATE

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


def _side(fresh: Sample, loaded: list[Sample], memory_bytes: int) -> Json:
    gaps = [sample.gap_ms for sample in loaded]
    return {
        "downtime_ms": spread(gaps),
        "downtime_noise": noise(gaps),
        "gap_at_move_ms": spread([sample.gap_at_move_ms for sample in loaded]),
        "own_pause_ms": spread([sample.own_pause_ms for sample in loaded]),
        "paused_mib": spread([sample.paused_bytes / MIB for sample in loaded]),
        "seconds": spread([sample.seconds for sample in loaded]),
        "sent_vs_ram": round(fresh.memory_sent_bytes / memory_bytes, 3),
    }


def summarize(ours: list[Sample], qemu: list[Sample], exits: Json, memory_bytes: int) -> Json:
    """Each side's first sample is of the freshly booted guest, and the others of the loaded one."""
    sides = {
        name: _side(samples[0], samples[1:], memory_bytes)
        for name, samples in (("ours", ours), ("qemu", qemu))
    }
    downtime, peer = (statistics.median(s.gap_ms for s in side[1:]) for side in (ours, qemu))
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
