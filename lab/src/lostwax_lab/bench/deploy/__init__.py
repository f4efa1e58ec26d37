"""From the request to a login: Lostwax against stock Ironic's `direct`, with the real agent."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lostwax_lab import guests, paths
from lostwax_lab.bench.deploy import report
from lostwax_lab.bench.deploy.report import Samples
from lostwax_lab.bench.deploy.sides import Sides
from lostwax_lab.bench.deploy.stopwatch import WRITTEN, Run
from lostwax_lab.bench.deploy.workloads import QUICK_SIZES, SIZES, Workload
from lostwax_lab.clients.http import Json
from lostwax_lab.lab import Lab
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace

_SHIPPED_DEFAULTS = {"lostwax": dict.fromkeys(("poll_interval", "contact_timeout", "boot_timeout"))}

Say = Callable[[str], None]


@dataclass(frozen=True)
class Plan:
    sizes: tuple[str, ...] = tuple(SIZES)
    runs: int = 1
    """Of the peer. Ours come before, between and after them."""
    fast_track: tuple[str, ...] = ("small",)
    """The sizes at which the peer also runs with `fast_track`."""
    quick: bool = False


def prepare(plan: Plan, say: Say) -> None:
    """Do all that later runs find done: build and import the images, and record profiles anew."""
    workloads = _build(plan)
    with _lab() as lab:
        for size, workload in workloads.items():
            with _racked(lab, size, workload) as sides:
                sides.forget_profile()
                _warm(size, sides, say)


def run(plan: Plan, say: Say) -> Json:
    """The targets' figures come first, and are told as soon as they are known."""
    workloads = _build(plan)
    samples: dict[str, Samples] = {}
    with _lab() as lab:
        for size, workload in workloads.items():
            with _racked(lab, size, workload) as sides:
                _warm(size, sides, say)
                samples[size] = Samples(workload.facts)
                _measure(size, sides, samples[size], plan.runs, say)
            say(f"So far: {json.dumps(report.summarize(samples))}")
        for size in filter(workloads.__contains__, plan.fast_track):
            with _racked(lab, size, workloads[size]) as sides:
                for _ in range(plan.runs):
                    finished = sides.peer_with_fast_track(samples[size].faster_format)
                    samples[size].fast_track.append(finished)
                    say(f"{size}, peer with fast_track: {report.describe_run(finished)}")
    return report.summarize(samples)


def _build(plan: Plan) -> dict[str, Workload]:
    guests.agent()
    sizes = QUICK_SIZES if plan.quick else {size: SIZES[size] for size in plan.sizes}
    return {size: Workload.build(*recipe) for size, recipe in sizes.items()}


@contextmanager
def _racked(lab: Lab, size: str, workload: Workload) -> Iterator[Sides]:
    node = lab.add_node(size, workload.hardware)
    yield Sides(node, workload)
    node.remove()


def _warm(size: str, sides: Sides, say: Say) -> None:
    if sides.is_warm():
        return
    say(f"{size}: importing the image, and recording its boot profile.")
    if not sides.warm_up():
        say(f"{size}: the profile ends before the login. Run --prepare again on an idle machine.")


@contextmanager
def _lab() -> Iterator[Lab]:
    """One whose store is kept for the next time."""
    state = StateDir(paths.build_dir() / "bench-deploy")
    lab = Lab.start(state, tethered=True, settings=_SHIPPED_DEFAULTS)
    try:
        yield lab
    finally:
        namespace.stop(state)
        for spec in NodeSpec.load_all(state):
            spec.retire()
        shutil.rmtree(state.run)


def _measure(size: str, sides: Sides, samples: Samples, peer_runs: int, say: Say) -> None:
    def keep(runs: list[Run], name: str, finished: Run) -> None:
        runs.append(finished)
        say(f"{size}, {name}: {report.describe_run(finished)}")

    def keep_peer(image_format: str, finished: Run) -> None:
        keep(samples.peer.setdefault(image_format, []), f"peer with {image_format}", finished)

    keep(samples.ours, "ours", sides.ours())
    keep_peer("qcow2", packed := sides.peer("qcow2"))
    keep(samples.ours, "ours", sides.ours())

    raw = sides.peer_with_raw(packed.phases[WRITTEN])
    if isinstance(raw, Run):
        keep_peer("raw", raw)
    else:
        samples.expected_raw_seconds = raw
        say(f"{size}, peer with raw: stopped, since its writing would take {raw:.0f} s or more")

    best = samples.faster_format
    for _ in range(peer_runs - 1):
        keep_peer(best, sides.peer(best))
        keep(samples.ours, "ours", sides.ours())
    keep(samples.ready_iso, "peer with a ready ISO", sides.peer_with_ready_iso(best))
