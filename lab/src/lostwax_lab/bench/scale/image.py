"""An image with as much data as the Debian guest, and one with ten times that."""

import resource
import shutil
import time

from lostwax_lab.bench.images import load
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.bench.scale import growth
from lostwax_lab.clients.http import Json


def measure(ground: Ground) -> Json:
    mib = 32 if ground.quick else 768
    with load.cable() as cable:
        return growth.compare(
            lambda size: _costs(ground, cable, size), mib, growth.FACTOR * mib, work="data_mib"
        )


def _costs(ground: Ground, cable: load.Cable, mib: int) -> dict[str, float]:
    ground.say(f"Importing and copying an image of {mib} MiB.")
    raw = ground.noise_disk("image", mib)
    began, cpu = time.monotonic(), _cpu_seconds_of_children()
    ground.images("import", raw, "--name", raw.stem)
    costs = {
        "data_mib": mib,
        "import_seconds": time.monotonic() - began,
        "import_cpu_seconds": _cpu_seconds_of_children() - cpu,
    }
    with ground.serve(f"--wire={load.SERVICE}") as server:
        node = load.enrol(server, raw, "node", 1)
        copy = load.checked(cable.load("copy", *node, *load.span(mib)))
        costs["copy_seconds"] = copy["seconds"]
        costs["copy_cpu_seconds"] = server.cpu_seconds()
        costs["service_rss_mib"] = server.peak_rss_mib()
    shutil.rmtree(ground.store)
    return costs


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
