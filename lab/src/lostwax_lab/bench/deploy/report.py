"""The figures of the deploy benchmark."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from lostwax_lab.bench.deploy.stopwatch import POWER_ON, WRITTEN, Run
from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.clients.http import Json
from lostwax_lab.network import LINK_RATE

AT_LEAST = {"speedup_small": 4, "speedup_large": 7}
AT_MOST = {"request_to_power_on_vs_stock": 0.5}
NOTE = (
    "Emulation slows the agent's copying, which favours Lostwax. It also shortens the firmware's "
    "start, which takes minutes on a server, and which the peer goes through twice."
)


@dataclass
class Samples:
    """All that was measured with one image."""

    facts: Json
    ours: list[Run] = field(default_factory=list)
    peer: dict[str, list[Run]] = field(default_factory=dict)
    """By image format."""
    expected_raw_seconds: float | None = None
    """The least that writing the raw image would take, if its trial was cut short."""
    fast_track: list[Run] = field(default_factory=list)
    ready_iso: list[Run] = field(default_factory=list)

    @property
    def faster_format(self) -> str:
        return min(self.peer, key=lambda name: _login(self.peer[name]))


def _login(runs: Sequence[Run]) -> float:
    return statistics.median(run.total for run in runs)


def _power_on(runs: Sequence[Run]) -> float:
    return statistics.median(run.marks[POWER_ON] for run in runs)


def _side(runs: Sequence[Run]) -> Json:
    phases: dict[str, list[float]] = {}
    for run in runs:
        for name, seconds in run.phases.items():
            phases.setdefault(name, []).append(seconds)
    return {
        "request_to_login": spread([run.total for run in runs]),
        "phases": {name: spread(values) for name, values in phases.items()},
    }


def _image(samples: Samples) -> Json:
    writing = {
        name: round(statistics.median(run.phases[WRITTEN] for run in runs), 1)
        for name, runs in samples.peer.items()
    }
    if samples.expected_raw_seconds:
        writing["raw_extrapolated"] = round(samples.expected_raw_seconds, 1)
    return {
        **samples.facts,
        "ours": _side(samples.ours),
        "peer": _side(samples.peer[samples.faster_format]),
        "peer_fast_track": _side(samples.fast_track) if samples.fast_track else None,
        "peer_format": samples.faster_format,
        "peer_write_seconds": writing,
        "ours_vs_ours": noise([run.total for run in samples.ours]),
    }


def summarize(sizes: dict[str, Samples]) -> Json:
    result: Json = {}
    for size, samples in sizes.items():
        peers = {"": samples.peer[samples.faster_format], "_fast_track": samples.fast_track}
        for suffix, runs in peers.items():
            if runs:
                result[f"speedup_{size}{suffix}"] = round(_login(runs) / _login(samples.ours), 2)
    every = sizes.values()
    ours = _power_on([run for samples in every for run in samples.ours])
    stock = _power_on([run for samples in every for runs in samples.peer.values() for run in runs])
    ready = _power_on([run for samples in every for run in samples.ready_iso])
    return result | {
        "request_to_power_on_vs_stock": round(ours / stock, 3),
        "request_to_power_on_vs_ready_iso": round(ours / ready, 3),
        "images": {size: _image(samples) for size, samples in sizes.items()},
        "link": LINK_RATE,
        "host_cpus": len(os.sched_getaffinity(0)),
        "note": NOTE,
    }


def describe_run(run: Run) -> str:
    return ", ".join(f"{name} {seconds:.1f}" for name, seconds in run.phases.items()) + (
        f": {max(run.marks.values()):.1f} s"
    )


def _verdict(key: str, value: float) -> str:
    if key in AT_LEAST:
        return f"{'meets' if value >= AT_LEAST[key] else 'MISSES'} the target, {AT_LEAST[key]}"
    if key in AT_MOST:
        return f"{'within' if value <= AT_MOST[key] else 'OVER'} the limit, {AT_MOST[key]}"
    return ""


def describe(result: Json) -> str:
    lines = [
        f"{key:36}{value:<8}{_verdict(key, value)}".rstrip()
        for key, value in result.items()
        if isinstance(value, float)
    ]
    for size, image in result["images"].items():
        lines.append(
            f"\nThe {size} image. The peer is faster with {image['peer_format']}. "
            f"Ours against ours: {image['ours_vs_ours']}"
        )
        for side in filter(image.get, ("ours", "peer", "peer_fast_track")):
            total = image[side]["request_to_login"]
            lines.append(f"  {side:26}{total['median']} s ({total['min']} to {total['max']})")
            lines += [f"    {name:24}{t['median']}" for name, t in image[side]["phases"].items()]
    return "\n".join([*lines, "", result["note"]])
