"""How much later a login comes from an empty disk than from a full one."""

import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lostwax_lab import host, wait
from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import WaitError
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT, LEAVE_TIMEOUT, Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.network import LINK_RATE
from lostwax_lab.node import Node

SIDES = ("streamed", "local")
LIMITS = {
    "login_vs_local": 1.35,
    "fetched_vs_read": 1.3,
    "cpus_still_virtualized": 0,
    "reserved_mib": 32,
}
LIMITS_WITH_PROFILE = LIMITS | {"login_vs_local": 1.15}


@dataclass
class Samples:
    on_demand: Json
    """The deployment's status at login, in the run with the background copy off."""

    profile_bytes: int = 0
    """What the boot profile covers. With 0, the streamed boots had none."""

    login_seconds: dict[str, list[float]] = field(default_factory=lambda: {s: [] for s in SIDES})
    memory_kib: dict[str, list[int]] = field(default_factory=lambda: {s: [] for s in SIDES})
    local_read_bytes: list[int] = field(default_factory=list)
    percent_at_login: list[float] = field(default_factory=list)
    still_virtualized: list[int] = field(default_factory=list)
    exits_at_login: list[dict[str, int]] = field(default_factory=list)


def schedule(runs: int) -> list[str]:
    """Each streamed boot lies between two local ones, so that drift falls on both sides."""
    return ["local", *["streamed", "local"] * runs]


def run(lab: Lab, image: Image, runs: int, profiled: bool, say: Callable[[str], None]) -> Json:
    node = lab.add_node("bench", Hardware())
    full_disk = lab.state.run / "view.raw"
    say("Booting once with the background copy off, to count the bytes fetched.")
    samples = Samples(_boot_on_demand(node, image, full_disk, profiled), _profile_bytes(lab))
    order = schedule(runs)
    for number, side in enumerate(order, 1):
        node.blank()
        if side == "streamed":
            _boot_streamed(node, image, samples)
        else:
            _boot_local(node, full_disk, samples)
        say(f"{number}/{len(order)} {side}: login after {samples.login_seconds[side][-1]:.1f} s")
    return summarize(samples)


def _time_login(instance: Instance) -> float:
    """Only the console is polled meanwhile, so that the watching costs each side the same."""
    instance.console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
    return time.monotonic() - instance.node.powered_on_at()


def _memory_kib(instance: Instance) -> int:
    instance.wait_for_ssh()
    return int(instance.run("grep MemTotal: /proc/meminfo").split()[1])


def _profile_bytes(lab: Lab) -> int:
    """The lab is ours, and has the one image."""
    return sum(image["profile_bytes"] or 0 for image in lab.images.get("/v1/images")["images"])


def _boot_on_demand(node: Node, image: Image, full_disk: Path, recording: bool) -> Json:
    """Also saves the disk view, which is what the local side boots."""
    instance = Instance.deploy(node, image, background_copy=False, lostwax_boot_profile=recording)
    instance.wait_for_login()
    status = instance.fresh_status()
    if recording:
        wait.until(lambda: _profile_bytes(node.lab), "the boot profile", BOOT_TIMEOUT, interval=1)
    save_view(instance, full_disk)
    node.undeploy()
    return status


def save_view(instance: Instance, full_disk: Path) -> None:
    with full_disk.open("wb") as disk:
        disk.truncate(instance.node.spec.hardware.disk_bytes)
        for offset, data in instance.node.lab.images.view_data(instance.id):
            disk.seek(offset)
            disk.write(data)


def _boot_streamed(node: Node, image: Image, samples: Samples) -> None:
    os.sync()
    instance = Instance.deploy(node, image, lostwax_boot_profile=bool(samples.profile_bytes))
    samples.login_seconds["streamed"].append(_time_login(instance))
    report = instance.status()["hypervisor"]
    samples.percent_at_login.append(report["percent"])
    samples.exits_at_login.append(report["exits_by_reason"])
    samples.memory_kib["streamed"].append(_memory_kib(instance))
    samples.still_virtualized.append(count_stayers(instance))
    node.undeploy()


def count_stayers(instance: Instance) -> int:
    """The CPUs that are still under the hypervisor after the copy."""
    wait.until(lambda: instance.status()["released"], "the copy to end", COPY_TIMEOUT, interval=1)
    # A hypervisor that does not leave is a result to report, not an error.
    with suppress(WaitError):
        instance.wait_until_left(LEAVE_TIMEOUT)
    return sum(instance.node.virtualized())


def start_local(node: Node, full_disk: Path) -> Instance:
    host.run("cp", "--sparse=always", full_disk, node.spec.disk)
    os.sync()
    instance = Instance(node, node.console.from_now())
    node.bmc.set_override("Hdd", "Continuous")
    node.bmc.reset("On")
    return instance


def _boot_local(node: Node, full_disk: Path, samples: Samples) -> None:
    instance = start_local(node, full_disk)
    samples.login_seconds["local"].append(_time_login(instance))
    samples.local_read_bytes.append(node.disk_statistics()["rd_bytes"])
    samples.memory_kib["local"].append(_memory_kib(instance))
    node.bmc.reset("ForceOff")


def summarize(samples: Samples) -> Json:
    login = {side: statistics.median(times) for side, times in samples.login_seconds.items()}
    memory = {side: statistics.median(sizes) for side, sizes in samples.memory_kib.items()}
    report = samples.on_demand["hypervisor"]
    # Both ends count what was fetched. The larger count is the one that cannot flatter.
    fetched = max(report["fetched_bytes"], samples.on_demand["served_bytes"])
    return {
        "login_vs_local": round(login["streamed"] / login["local"], 3),
        "fetched_vs_read": round(fetched / report["guest_read_bytes"], 3),
        "cpus_still_virtualized": max(samples.still_virtualized),
        "reserved_mib": round((memory["local"] - memory["streamed"]) / 1024, 2),
        "local_vs_local": noise(samples.login_seconds["local"]),
        "login_seconds": {side: spread(times) for side, times in samples.login_seconds.items()},
        "percent_copied_at_login": spread(samples.percent_at_login),
        "exits_at_login": {
            reason: round(statistics.median(run[reason] for run in samples.exits_at_login))
            for reason in samples.exits_at_login[0]
        },
        "profile_mib": round(samples.profile_bytes / MIB, 1),
        "fetched_mib": round(fetched / MIB, 1),
        "wire_mib": round(samples.on_demand["wire_bytes"] / MIB, 1),
        "guest_read_mib": round(report["guest_read_bytes"] / MIB, 1),
        "local_read_mib": round(statistics.median(samples.local_read_bytes) / MIB, 1),
        "link": LINK_RATE,
        "host_cpus": len(os.sched_getaffinity(0)),
    }


def describe(result: Json) -> str:
    """Also for the benchmark of VT-x, which has some of these figures."""
    limits = LIMITS_WITH_PROFILE if result.get("profile_mib") else LIMITS
    lines = [
        f"{key:24}{result[key]:<8}{'within' if result[key] <= limit else 'OVER'} the limit, {limit}"
        for key, limit in limits.items()
        if key in result
    ]
    lines.append(f"{'local_vs_local':24}{result['local_vs_local']:<8}the noise")
    lines += [
        f"{side:24}login after {times['median']} s ({times['min']} to {times['max']})"
        for side, times in result["login_seconds"].items()
    ]
    return "\n".join(lines)
