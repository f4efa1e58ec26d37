"""The boards' back end at native speed, against qemu-storage-daemon and testpmd."""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.bench import figures
from lostwax_lab.bench.board import disk, net
from lostwax_lab.bench.board.programs import Ground, Plan
from lostwax_lab.clients.http import Json

AT_LEAST = {"iops_vs_qsd": 1.2, "iobond_iops_vs_qsd": 0.8, "pps_vs_testpmd": 0.7}
AT_MOST = {"limit_error": 0.05, "upgrade_pause_ms": 100, "backend_rss_mib": 16}
QUICK = Plan(rounds=2, seconds=0.3, volume_mib=16)


def _ratio(runs: dict[str, list[float]], ours: str, peer: str) -> float:
    return round(statistics.median(runs[ours]) / statistics.median(runs[peer]), 2)


def run(plan: Plan, say: Callable[[str], None]) -> Json:
    host.program(net.TESTPMD, "dpdk-dev")
    host.program(disk.QSD, "qemu-system-common")
    with tempfile.TemporaryDirectory(prefix="lostwax-") as folder:
        ground = Ground(Path(folder), plan, say)
        modes, reads = disk.compare(ground)
        packets = net.compare(ground)
        errors = disk.limit_errors(ground) | net.limit_errors(ground)
        pauses = disk.upgrade_pauses(ground)
    iops = {side: [run["iops"] for run in runs] for side, runs in reads.items()}
    return {
        "iops_vs_qsd": _ratio(iops, "direct", "qsd"),
        "iobond_iops_vs_qsd": _ratio(iops, "iobond", "qsd"),
        "pps_vs_testpmd": _ratio(packets, "direct", "testpmd"),
        "limit_error": round(max(errors.values()), 4),
        "upgrade_pause_ms": round(max(pauses), 1),
        "backend_rss_mib": round(max(ground.resident_mib), 1),
        "p999_us": {
            side: round(statistics.median(run["p999_us"] for run in runs))
            for side, runs in reads.items()
        },
        "iobond_pps_vs_testpmd": _ratio(packets, "iobond", "testpmd"),
        "qsd_vs_qsd": figures.noise(iops["qsd"]),
        "testpmd_vs_testpmd": figures.noise(packets["testpmd"]),
        "modes": modes,
        "kiops": {side: figures.spread([n / 1e3 for n in runs]) for side, runs in iops.items()},
        "mpps": {side: figures.spread([n / 1e6 for n in runs]) for side, runs in packets.items()},
        "limit_errors": {name: round(error, 4) for name, error in errors.items()},
        "upgrade_pauses_ms": figures.spread(pauses),
    }


def describe(result: Json) -> str:
    lines = [f"{key}: {result[key]} (at least {least})" for key, least in AT_LEAST.items()]
    lines += [f"{key}: {result[key]} (at most {most})" for key, most in AT_MOST.items()]
    lines += [
        f"{side}: {result['kiops'][side]['median']:.0f}k IOPS, p99.9 {latency} µs"
        for side, latency in result["p999_us"].items()
    ]
    lines += [f"{side}: {it['median']} Mpps" for side, it in result["mpps"].items()]
    return "\n".join(lines)
