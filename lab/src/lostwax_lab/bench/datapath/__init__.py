"""The hypervisor's path for bulk data on one core: with vectors, without, and against OpenSSL."""

import random
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from lostwax_lab import host, paths
from lostwax_lab.bench.datapath.program import CHUNK_BYTES, Job, Program, Unit
from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import HostError
from lostwax_lab.machine.hardware import MIB

AT_LEAST = {"vs_scalar": 2.5, "vs_openssl": 0.7}
MTUS = (1500, 9000)

_HEADERS_BYTES = 80
"""What IP, UDP and the protocol leave less of a packet for a fragment."""
_OPENSSL = "openssl"

Rates = dict[str, list[float]]
"""Each side's Gb/s in each round."""


@dataclass(frozen=True)
class Plan:
    rounds: int = 7
    mib: int = 128


QUICK = Plan(rounds=2, mib=4)


def run(plan: Plan, say: Callable[[str], None]) -> Json:
    program = Program(paths.build_dir() / "datapath.efi")
    data = random.Random("datapath").randbytes(plan.mib * MIB)
    units = [it for it in Unit if program.seconds(Job.CIPHER, it, MIB, data[:CHUNK_BYTES])]
    if units == [Unit.SCALAR]:
        raise HostError("This CPU has no SSE4.1, so there is nothing to compare.")
    cases = [(job, mtu) for job in Job for mtu in MTUS[: 1 if job is Job.MIGRATION else None]]
    rates: dict[str, Rates] = defaultdict(lambda: defaultdict(list))
    for number in range(1, plan.rounds + 1):
        for job, mtu in cases:
            sides = rates[_name(job, mtu)]
            size = mtu - _HEADERS_BYTES if job is Job.CIPHER else mtu
            for unit in units:
                seconds = program.seconds(job, unit, size, data)
                sides[unit.name.lower()].append(len(data) * 8 / seconds / 1e9)
            if job is Job.CIPHER:
                sides[_OPENSSL].append(_openssl(size))
        say(f"{number}/{plan.rounds}")
    return summarize(rates, units[-1].name.lower())


def _name(job: Job, mtu: int) -> str:
    return job.name.lower() if job is Job.MIGRATION else f"{job.name.lower()}_{mtu}"


def _openssl(size: int) -> float:
    options = ("-mr", "-seconds", "1", "-bytes", str(size), "-evp", "chacha20-poly1305")
    said = host.run("openssl", "speed", *options)
    if not (found := re.search(r"^\+F:.*:([\d.]+)$", said, re.MULTILINE)):
        raise HostError(f"`openssl speed` gave no rate: {said.strip()}")
    return float(found[1]) * 8 / 1e9


def summarize(rates: dict[str, Rates], widest: str) -> Json:
    """A ratio is taken within each round, and a key has the worse of the MTUs' medians."""

    def ratios(cases: list[str], peer: str) -> Json:
        pairs = {case: zip(rates[case][widest], rates[case][peer], strict=True) for case in cases}
        return {case: spread([ours / its for ours, its in pairs[case]]) for case in cases}

    unicast, cipher = ([_name(job, mtu) for mtu in MTUS] for job in (Job.UNICAST, Job.CIPHER))
    over_scalar, over_openssl = ratios(list(rates), "scalar"), ratios(cipher, _OPENSSL)
    return {
        "vs_scalar": min(over_scalar[case]["median"] for case in unicast),
        "vs_openssl": min(over_openssl[case]["median"] for case in cipher),
        "gbps_per_core": round(min(statistics.median(rates[it][widest]) for it in unicast), 2),
        "scalar_vs_scalar": max(noise(rates[case]["scalar"]) for case in unicast),
        "openssl_vs_openssl": max(noise(rates[case][_OPENSSL]) for case in cipher),
        "unit": widest,
        "gbps": {
            case: {side: spread(values) for side, values in sides.items()}
            for case, sides in rates.items()
        },
        "over_scalar": over_scalar,
        "over_openssl": over_openssl,
    }


def describe(result: Json) -> str:
    lines = [
        f"{key:20}{result[key]:<8}{'meets' if result[key] >= least else 'MISSES'} {least}"
        for key, least in AT_LEAST.items()
    ]
    lines += [
        f"{key:20}{result[key]:<8}the noise" for key in ("scalar_vs_scalar", "openssl_vs_openssl")
    ]
    for case, sides in result["gbps"].items():
        shown = (
            f"{side} {it['median']} ({it['min']} to {it['max']})" for side, it in sides.items()
        )
        lines.append(f"{case:20}Gb/s: {', '.join(shown)}")
    return "\n".join(lines)
