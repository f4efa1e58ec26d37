"""The image service's benchmark. Each part runs in a process and a network of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence

from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.rack import namespace

PARTS = ("wire", "nbd", "imports", "clients", "multicast")

AT_LEAST = {"vs_vblade": 1.5, "vs_nbdkit": 0.9, "clients": 1000}
AT_MOST = {
    "import_vs_qemu_img": 1.2,
    "import_rss_mib": 256,
    "client_failures": 0,
    "rss_mib": 512,
    "multicast_bytes_vs_image": 1.5,
}


def run(parts: Sequence[str], quick: bool) -> Json:
    """The figures that have targets, and then all else that each part found."""
    details = {part: run_apart(f"{__name__}.{part}", quick) for part in dict.fromkeys(parts)}
    headlines = {
        key: found.pop(key)
        for found in details.values()
        for key in AT_LEAST | AT_MOST
        if key in found
    }
    return headlines | {"parts": details, "quick": quick, "host_cpus": len(os.sched_getaffinity(0))}


def run_apart(module: str, quick: bool) -> Json:
    """Call that module's `measure` with a `Ground`, in a process and a network of its own."""
    command = [sys.executable, "-m", __name__, module, *(["--quick"] if quick else [])]
    done = subprocess.run(
        [*namespace.unshare_command(), *command], stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode:
        part = module.rpartition(".")[2]
        raise LabError(f"The benchmark's part {part!r} failed; its own words are above.")
    found: Json = json.loads(done.stdout.splitlines()[-1])
    return found


def describe(result: Json) -> str:
    verdicts = [(key, result[key] >= at, f"at least {at}") for key, at in _among(AT_LEAST, result)]
    verdicts += [(key, result[key] <= at, f"at most {at}") for key, at in _among(AT_MOST, result)]
    return "\n".join(
        f"{key:28}{result[key]!s:10}{'meets' if met else 'MISSES'} the target, {target}"
        for key, met, target in verdicts
    )


def _among(targets: Json, result: Json) -> list[tuple[str, float]]:
    return [(key, at) for key, at in targets.items() if key in result]
