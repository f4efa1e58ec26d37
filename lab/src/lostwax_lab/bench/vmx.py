"""The boot benchmark on VT-x. Bochs is slow, so times are by its own clock of instructions."""

import statistics
from collections.abc import Callable

from lostwax_lab.bench import boot
from lostwax_lab.bench.figures import noise, spread
from lostwax_lab.clients.http import Json
from lostwax_lab.image import Image
from lostwax_lab.instance import COPY_TIMEOUT, Instance
from lostwax_lab.lab import Lab
from lostwax_lab.machine.bochs import INSTRUCTIONS_A_SECOND
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import Hardware


def run(lab: Lab, image: Image, runs: int, say: Callable[[str], None]) -> Json:
    node = lab.add_node("bench", Hardware.on_bochs(disk_bytes=image.roomy_disk_bytes))
    full_disk = lab.state.run / "view.raw"
    say("Deploying once, for the disk that the local side boots.")
    instance = Instance.deploy(node, image, background_copy=False, lostwax_boot_profile=False)
    instance.wait_until_active()
    boot.save_view(instance, full_disk)
    node.undeploy()

    seconds: dict[str, list[float]] = {side: [] for side in boot.SIDES}
    stayers = []
    order = boot.schedule(runs)
    for number, side in enumerate(order, 1):
        node.blank()
        if side == "streamed":
            instance = Instance.deploy(node, image, lostwax_boot_profile=False)
            instance.wait_until_active()
        else:
            instance = boot.start_local(node, full_disk)
        instance.console.wait_for(LOGIN_PROMPT, COPY_TIMEOUT)
        seconds[side].append(node.emulated_seconds())
        say(f"{number}/{len(order)} {side}: login after {seconds[side][-1]:.1f} s")
        if side == "streamed":
            stayers.append(boot.count_stayers(instance))
            node.undeploy()
        else:
            node.bmc.reset("ForceOff")
    return summarize(seconds, stayers)


def summarize(seconds: dict[str, list[float]], stayers: list[int]) -> Json:
    streamed, local = (statistics.median(seconds[side]) for side in boot.SIDES)
    return {
        "login_vs_local": round(streamed / local, 3),
        "cpus_still_virtualized": max(stayers),
        "local_vs_local": noise(seconds["local"]),
        "login_seconds": {side: spread(times) for side, times in seconds.items()},
        "instructions_per_second": INSTRUCTIONS_A_SECOND,
    }
