"""Turns the interference benchmark's samples into its figures."""

import itertools
import os
import statistics
from collections.abc import Callable, Iterable
from operator import itemgetter

from lostwax_lab.bench.figures import spread
from lostwax_lab.bench.interference import NATIVE_PHASES, PHASES, Plan, Round, Samples
from lostwax_lab.bench.loads import CPU_LOADS, LOADS, SMALL_READ_BYTES
from lostwax_lab.bench.turns import Turns, Window
from lostwax_lab.clients.http import Json

AT_LEAST = {"cpu_during": 0.93, "disk_during": 0.9, "copy_share": 0.05}
AT_MOST = {"doorbell_exits_per_command": 2.1, "boot_reads_waiting": 0.1}

_SEQUENTIAL = ("read", "write")
_MB = 10**6


def _farthest_from_one(ratios: Iterable[float]) -> float:
    return max(ratios, key=lambda ratio: abs(ratio - 1))


_WORST: dict[str, Callable[[list[float]], float]] = {
    "cpu_during": min,
    "disk_during": min,
    "copy_share": min,
    "doorbell_exits_per_command": max,
    "boot_reads_waiting": max,
    "latency_4k_during": max,
    "cpu_after": _farthest_from_one,
    "disk_after": _farthest_from_one,
    "latency_4k_after": _farthest_from_one,
    "cpu_native_vs_native": _farthest_from_one,
    "disk_native_vs_native": _farthest_from_one,
    "latency_4k_native_vs_native": _farthest_from_one,
    "seconds_to_finish_copy": max,
}


def summarize(samples: Samples, plan: Plan) -> Json:
    controllers = {name: _controller(name, rounds) for name, rounds in samples.rounds.items()}
    result: Json = {}
    for key, worst in _WORST.items():
        values = [figures[key] for figures in controllers.values() if key in figures]
        result[key] = worst(values) if values else None
    return result | {
        "boot_reads_waiting_without_profile": _reads_waiting(samples.recording),
        "controllers": controllers,
        "moderation": samples.rounds[plan.controllers[0]][0].at_login["moderation"],
        "disk_limit_mb_per_second": plan.disk_mb_per_second,
        "host_cpus": len(os.sched_getaffinity(0)),
    }


def _controller(name: str, rounds: list[Round]) -> Json:
    taken = {
        phase: {load: [run.turns[phase][load] for run in rounds] for load in LOADS}
        for phase in PHASES
    }
    during = {load: [each.window for each in taken["during"][load]] for load in LOADS}
    copy = {load: [window.copy_rate for window in windows] for load, windows in during.items()}
    copy["idle"] = [run.idle.copy_rate for run in rounds]
    idle = statistics.median(copy["idle"])
    shares = {load: round(statistics.median(copy[load]) / idle, 3) for load in LOADS}
    speeds = {
        phase: {load: _over_twin(runs) for load, runs in loads.items()}
        for phase, loads in taken.items()
    }
    first, again = (speeds[phase] for phase in NATIVE_PHASES)
    native = {load: (first[load] + again[load]) / 2 for load in LOADS}
    figures: Json = {
        **_ratios("during", speeds["during"], native, min),
        **_ratios("after", speeds["after"], native, _farthest_from_one),
        **_ratios("native_vs_native", again, first, _farthest_from_one),
        "copy_share": min(shares[load] for load in (*CPU_LOADS, *_SEQUENTIAL)),
        "boot_reads_waiting": max(_reads_waiting(run.at_login) for run in rounds),
        "seconds_to_finish_copy": spread([run.copy_seconds for run in rounds])["median"],
    }
    if name == "nvme":
        figures["doorbell_exits_per_command"] = max(
            _doorbells_per_command(during[load]) for load in (*_SEQUENTIAL, "small_read")
        )
    rates = {
        phase: {load: [rate for each in runs for rate in each.ours] for load, runs in loads.items()}
        for phase, loads in taken.items()
    }
    return figures | {
        "during_by_load": {load: round(speeds["during"][load] / native[load], 3) for load in LOADS},
        "mb_per_second": {side: _in_mb(by_load) for side, by_load in rates.items()},
        "latency_4k_microseconds": {
            side: round(1e6 * SMALL_READ_BYTES / statistics.mean(by_load["small_read"]), 1)
            for side, by_load in rates.items()
        },
        "copy_mb_per_second": _in_mb(copy),
        "copy_share_by_load": shares,
        "exits_per_second": {
            load: _exits_per_second(windows)
            for load, windows in (during | {"idle": [run.idle for run in rounds]}).items()
        },
    }


def _over_twin(runs: list[Turns]) -> float:
    """Each turn counts against the mean of the twin's turns before and after it."""
    around = (sum(pair) / 2 for turns in runs for pair in itertools.pairwise(turns.native))
    return sum(rate for turns in runs for rate in turns.ours) / sum(around)


def _ratios(
    suffix: str,
    speeds: dict[str, float],
    reference: dict[str, float],
    worst: Callable[[list[float]], float],
) -> Json:
    ratios = {load: speeds[load] / reference[load] for load in LOADS}
    return {
        f"cpu_{suffix}": round(statistics.median(ratios[load] for load in CPU_LOADS), 3),
        f"disk_{suffix}": round(worst([ratios[load] for load in _SEQUENTIAL]), 3),
        f"latency_4k_{suffix}": round(1 / ratios["small_read"], 3),
    }


def _in_mb(rates: dict[str, list[float]]) -> Json:
    return {load: spread([rate / _MB for rate in runs]) for load, runs in rates.items()}


def _reads_waiting(status: Json) -> float:
    report = status["hypervisor"]
    return round(float(report["guest_reads_waited"] / report["guest_reads"]), 3)


def _exits(windows: list[Window], reason: str) -> int:
    return sum(w.counted(lambda report: report["exits_by_reason"][reason]) for w in windows)


def _doorbells_per_command(windows: list[Window]) -> float:
    commands = sum(window.counted(itemgetter("guest_commands")) for window in windows)
    return round(_exits(windows, "doorbell") / commands, 3)


def _exits_per_second(windows: list[Window]) -> Json:
    seconds = sum(window.seconds for window in windows)
    reasons = windows[0].last["hypervisor"]["exits_by_reason"]
    return {reason: round(_exits(windows, reason) / seconds, 1) for reason in reasons}


def describe(result: Json) -> str:
    def verdict(key: str) -> str:
        if key in AT_LEAST:
            met, target = result[key] >= AT_LEAST[key], f"at least {AT_LEAST[key]}"
        elif key in AT_MOST:
            met, target = result[key] <= AT_MOST[key], f"at most {AT_MOST[key]}"
        else:
            return ""
        return f"{'meets' if met else 'MISSES'} the target, {target}"

    def row(*cells: object) -> str:
        name, *figures = cells
        return f"{name:30}{''.join(f'{figure!s:8}' for figure in figures)}".rstrip()

    controllers = result["controllers"]
    lines = [row("", "worst", *controllers)]
    lines += [
        row(key, result[key], *(each.get(key, "") for each in controllers.values()), verdict(key))
        for key in _WORST
        if result[key] is not None
    ]
    return "\n".join(lines)
