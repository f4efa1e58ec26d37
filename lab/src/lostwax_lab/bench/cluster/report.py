"""From the turns' samples to the benchmark's figures."""

import os
import statistics

from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.clients.http import Json
from lostwax_lab.machine.hardware import MIB

SLOW_LINK = "100mbit"
AT_MOST = {"mpi_latency_resident": 1.05, "bytes_vs_image": 1.5}
AT_LEAST = {"fenced_throughput": 0.8}

Samples = list[tuple[str, float]]
"""Each turn's side and figure, in their order. Every other one is native, as are both ends."""


def _of(samples: Samples, side: str) -> list[float]:
    return [value for name, value in samples if name == side]


def _over_native(samples: Samples, side: str) -> list[float]:
    """Each turn is held against its two neighbours, since the host's speed drifts."""
    return [
        value / statistics.mean((samples[at - 1][1], samples[at + 1][1]))
        for at, (name, value) in enumerate(samples)
        if name == side
    ]


def summarize(latencies: Samples, throughputs: Samples, alone: int, together: int) -> Json:
    """The last two are the bytes sent for one node, and for the cluster."""
    ratios = {
        "mpi_latency_resident": _over_native(latencies, "resident"),
        "mpi_latency_fenced": _over_native(latencies, "fenced"),
        "fenced_throughput": _over_native(throughputs, "fenced"),
    }
    return {
        **{key: round(statistics.median(values), 3) for key, values in ratios.items()},
        "bytes_vs_image": round(together / alone, 3),
        "mpi_latency_native_vs_native": noise(_of(latencies, "native")),
        "throughput_native_vs_native": noise(_of(throughputs, "native")),
        "ratios": {key: spread(values) for key, values in ratios.items()},
        "allreduce_us": {side: spread(_of(latencies, side)) for side in dict(latencies)},
        "mbit_per_second": {side: spread(_of(throughputs, side)) for side in dict(throughputs)},
        "sent_mib": {"alone": round(alone / MIB, 1), "together": round(together / MIB, 1)},
        "throughput_link": SLOW_LINK,
        "host_cpus": len(os.sched_getaffinity(0)),
    }


def describe(result: Json) -> str:
    verdicts = {key: (result[key] <= limit, f"at most {limit}") for key, limit in AT_MOST.items()}
    verdicts |= {key: (result[key] >= low, f"at least {low}") for key, low in AT_LEAST.items()}
    lines = [
        f"{key:32}{result[key]:<8}{'meets' if is_met else 'MISSES'} the target, {target}"
        for key, (is_met, target) in verdicts.items()
    ]
    others = ("mpi_latency_fenced", "mpi_latency_native_vs_native", "throughput_native_vs_native")
    return "\n".join([*lines, *(f"{key:32}{result[key]}" for key in others)])
