"""Some racks of nodes on one replica, and ten times as many. All start at the same moment."""

import shutil
import time

from lostwax_lab.bench.images import load
from lostwax_lab.bench.images.ground import Ground
from lostwax_lab.bench.scale import growth
from lostwax_lab.clients.http import Json

_MIB_EACH = 2
"""Little, so that what a node costs is not hidden by what its bytes do."""

_WIRE = f"--wire={load.SERVICE}"


def measure(ground: Ground) -> Json:
    nodes = 20 if ground.quick else 300
    with load.cable() as cable:
        return growth.compare(
            lambda count: _costs(ground, cable, count), nodes, growth.FACTOR * nodes, work="nodes"
        )


def _costs(ground: Ground, cable: load.Cable, nodes: int) -> dict[str, float]:
    ground.say(f"Deploying to {nodes} nodes.")
    raw = ground.noise_image("image", _MIB_EACH)
    costs: dict[str, float] = {"nodes": nodes}
    with ground.serve(_WIRE) as server:
        began = time.monotonic()
        options = load.enrol(server, raw, "node", nodes)
        costs["create_seconds"] = time.monotonic() - began
        costs["create_cpu_seconds"] = server.cpu_seconds()

        copy = load.checked(cable.load("copy", *options, *load.span(_MIB_EACH)))
        costs["start_seconds"] = copy["enrolment_seconds"]
        costs["copy_seconds"] = copy["seconds"]
        costs["start_and_copy_cpu_seconds"] = server.cpu_seconds() - costs["create_cpu_seconds"]
        costs["service_rss_mib"] = server.peak_rss_mib()

    began = time.monotonic()
    with ground.serve(_WIRE) as server:
        server.api.deployments()
        costs["restart_and_list_seconds"] = time.monotonic() - began
    shutil.rmtree(ground.store)
    return costs
