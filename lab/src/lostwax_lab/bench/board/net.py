"""Frames of 64 bytes, which one testpmd keeps going round through the side that is measured.

It plays both the guest, by virtio-user, and the switch, by vhost-user. What it gets on one port it
sends on the other, so frames circle in both directions, and none is dropped for being too many.
"""

import functools
import itertools
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lostwax_lab import host, wait
from lostwax_lab.bench.board.programs import GUEST_SOCKET, MAC, SWITCH_SOCKET, Ground, Program

TESTPMD = "dpdk-testpmd"

_SIDES = ("direct", "iobond", "testpmd")
_FRAME_BYTES = 64
_BURSTS_IN_FLIGHT = 6
_LIMITS = {"packets": (500_000, 1), "network_bytes": (12_500_000, _FRAME_BYTES)}


def _testpmd(folder: Path, cpu: int, *ports: str) -> Program:
    """Its one forwarding thread has a CPU of its own."""
    cpus = sorted(os.sched_getaffinity(0))
    return Program(
        folder,
        *(host.program("stdbuf", "coreutils"), "-oL", host.program(TESTPMD, "dpdk-dev")),
        *("--no-huge", "-m256", "--no-pci", "--no-shconf", "--no-telemetry"),
        f"--lcores=(0,1)@{cpus[cpu % len(cpus)]}",
        *(f"--vdev={port}" for port in ports),
        *("--", "-i", "--no-mlockall", "--no-lsc-interrupt", "--total-num-mbufs=8192"),
        *("--rxd=1024", "--txd=1024"),
    )


@contextmanager
def _circuit(ground: Ground, side: str) -> Iterator[tuple[Program, Program]]:
    """The side that is measured, and the generator, with frames going round."""
    folder = ground.new_folder()
    guest = f"net_virtio_user0,path={GUEST_SOCKET},mac={MAC},queue_size=1024"
    with ExitStack() as stack:
        if side == "testpmd":
            middle = _testpmd(folder, 1, f"net_vhost0,iface={GUEST_SOCKET}")
            stack.enter_context(middle).await_file(folder / GUEST_SOCKET)
        else:
            options = ["--iobond"] if side == "iobond" else []
            middle = stack.enter_context(ground.host(folder, "--net", *options))
        ends = _testpmd(folder, 0, f"net_vhost0,iface={SWITCH_SOCKET},client=1", guest)
        stack.enter_context(ends).hear("Done")
        if side == "testpmd":
            # It waits for the switch, which does not connect until the guest has its device.
            switch = f"net_virtio_user0,path={SWITCH_SOCKET},queue_size=512,server=1"
            middle.tell(f"port attach {switch}\nport start all\nstart")
            middle.hear("packet forwarding - ports=2")
        _await_links(ends)
        ends.tell(f"start tx_first {_BURSTS_IN_FLIGHT}")
        yield middle, ends


def _await_links(testpmd: Program) -> None:
    def is_up(port: int) -> bool:
        testpmd.tell(f"show port info {port}")
        return testpmd.hear(r"Link status: (\w+)")[1] == "up"

    for port in (0, 1):
        wait.until(functools.partial(is_up, port), "a link of testpmd", 30, 0.05)


def _rates(ends: Program, seconds: float) -> list[int]:
    """Frames a second that arrive on each port, by testpmd's count since it was last asked."""
    for pause in (seconds / 4, seconds):
        time.sleep(pause)
        ends.tell("show port stats all")
        rates = [int(ends.hear(r"Rx-pps:\s*(\d+)")[1]) for _ in range(2)]
    return rates


def compare(ground: Ground) -> dict[str, list[float]]:
    runs: dict[str, list[float]] = {side: [] for side in _SIDES}
    for _, side in itertools.product(range(ground.plan.rounds), _SIDES):
        with _circuit(ground, side) as (middle, ends):
            rates = _rates(ends, ground.plan.seconds)
            if side != "testpmd":
                ground.note_memory(middle.answer())
        runs[side].append(sum(rates))
        ground.say(f"{side}: {' + '.join(f'{rate / 1e6:.2f}' for rate in rates)} Mpps")
    return runs


def limit_errors(ground: Ground) -> dict[str, float]:
    """Of the worse direction."""
    errors = {}
    with _circuit(ground, "iobond") as (ours, ends):
        ours.answer()
        for name, (limit, cost) in _LIMITS.items():
            ours.ask(json.dumps({name: limit}))
            rates = _rates(ends, ground.plan.seconds)
            errors[name] = max(abs(rate * cost / limit - 1) for rate in rates)
    return errors
