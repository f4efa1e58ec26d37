"""One image on a small disk and on a sparse one of 2 TiB. The job is the same on both."""

import itertools
import time
from collections.abc import Callable

from lostwax_lab import lab, wait
from lostwax_lab.bench.scale import growth
from lostwax_lab.clients.http import Json
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, COPY_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import GIB, MIB, Hardware
from lostwax_lab.node import Node


def measure(quick: bool, say: Callable[[str], None]) -> Json:
    image, numbers = Image.guest("small" if quick else "bulk"), itertools.count()
    with lab.private("bench") as rack:

        def deploy(disk_bytes: int) -> dict[str, float]:
            say(f"Deploying to a disk of {disk_bytes // GIB} GiB.")
            node = rack.add_node(f"bench-{next(numbers)}", Hardware(disk_bytes=disk_bytes))
            return _deploy(node, image)

        return growth.compare(deploy, 4 * GIB, 2048 * GIB, work="image_mib")


def _deploy(node: Node, image: Image) -> dict[str, float]:
    instance = Instance.deploy(node, image, lostwax_boot_profile=False)
    instance.console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
    login_seconds = time.monotonic() - node.powered_on_at()
    wait.until(lambda: instance.status()["completed"], "the copy to end", COPY_TIMEOUT, 0.25)
    whole_seconds = time.monotonic() - node.powered_on_at()
    instance.wait_until_left()
    instance.wait_for_ssh()
    guest_kib = int(instance.run("grep MemTotal: /proc/meminfo").split()[1])
    costs = {
        "image_mib": image.path.stat().st_size / MIB,
        "login_seconds": login_seconds,
        "whole_seconds": whole_seconds,
        "wire_mib": instance.status()["wire_bytes"] / MIB,
        "written_mib": node.disk_statistics()["wr_bytes"] / MIB,
        "memory_not_the_guests_mib": node.spec.hardware.memory_mib - guest_kib / 1024,
    }
    node.undeploy()
    return costs
