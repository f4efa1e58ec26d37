"""One node, deployed now by Lostwax and now by stock Ironic."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lostwax_lab import host, wait
from lostwax_lab.bench.deploy import stopwatch
from lostwax_lab.bench.deploy.stopwatch import Run, Stopwatch
from lostwax_lab.bench.deploy.workloads import Workload
from lostwax_lab.errors import GuestError
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.network import MANAGEMENT
from lostwax_lab.node import Node

OURS = {"driver": "lostwax", "boot_interface": "lostwax", "deploy_interface": "lostwax"}
PEER = {
    "driver": "redfish",
    "boot_interface": "redfish-virtual-media",
    "deploy_interface": "direct",
}
OUR_CHECKSUM = "sha256"
PEER_CHECKSUM = "sha512"
"""Glance's default, and faster than SHA-256 on the emulated CPU."""

_TRIAL_SECONDS = 30
_CLEARLY_SLOWER = 1.1


def losing_time(
    watch: Stopwatch, received: Callable[[], int], size: int, seconds_to_beat: float
) -> float | None:
    """Follow the writing of a raw image until it ends, or is known to take too long."""
    watch.wait_for(stopwatch.AGENT)
    deadline = time.monotonic() + seconds_to_beat
    # The rate is taken from the first megabyte on, once the agent has found its disk.
    before = received()
    wait.until(lambda: received() > before + MIB, "data", BOOT_TIMEOUT)
    began = time.monotonic()
    if watch.reaches(stopwatch.WRITTEN, _TRIAL_SECONDS):
        return None
    transfer = size * (time.monotonic() - began) / (received() - before)
    if transfer > _CLEARLY_SLOWER * seconds_to_beat:
        return transfer
    in_time = watch.reaches(stopwatch.WRITTEN, deadline - time.monotonic())
    return None if in_time else max(transfer, seconds_to_beat)


class Sides:
    """Each method is one deployment to an empty disk, which is undone afterwards."""

    def __init__(self, node: Node, workload: Workload) -> None:
        self._node = node
        self._workload = workload
        self._ironic = node.lab.ironic

    def is_warm(self) -> bool:
        return bool(self._profiled_images())

    def warm_up(self) -> bool:
        """Import the image and record its boot profile. Tell whether that covers the whole boot."""
        self._enroll(OURS)
        with self._deployment("qcow2", OUR_CHECKSUM) as watch:
            watch.wait_for(stopwatch.LOGIN)
            # The hypervisor ends a recording at a long pause, as a busy host causes them.
            is_whole = not self.is_warm()
            wait.until(self.is_warm, "the boot profile", BOOT_TIMEOUT, interval=1)
        return is_whole

    def forget_profile(self) -> None:
        for name in self._profiled_images():
            self._node.lab.images.request("DELETE", f"/v1/images/{name}/profile")

    def ours(self) -> Run:
        self._enroll(OURS)
        with self._deployment("qcow2", OUR_CHECKSUM) as watch:
            return self._to_login(watch)

    def peer(self, image_format: str) -> Run:
        self._enroll(PEER)
        with self._deployment(image_format) as watch:
            return self._to_login(watch)

    def peer_with_fast_track(self, image_format: str) -> Run:
        """The agent is still running from the node's cleaning when the request comes."""
        self._enroll(PEER, fast_track=True)
        uuid = self._node.spec.uuid
        erase = [{"interface": "deploy", "step": "erase_devices_metadata"}]
        for verb, options, state in (
            ("manage", {}, "manageable"),
            ("clean", {"clean_steps": erase}, "manageable"),
            ("provide", {}, "available"),
        ):
            self._ironic.provision(uuid, verb, **options)
            self._ironic.wait_for_state(uuid, state, BOOT_TIMEOUT)
        with self._deployment(image_format) as watch:
            return self._to_login(watch)

    def peer_with_ready_iso(self, image_format: str) -> Run:
        """Only as far as power-on, which then need not wait for an ISO to be made."""
        self._enroll(PEER, iso=True)
        with self._deployment(image_format) as watch:
            watch.wait_for(stopwatch.POWER_ON)
            return watch.run

    def peer_with_raw(self, seconds_to_beat: float) -> Run | float:
        """Stream the raw image. If its writing loses, only tell how long that takes at least."""
        self._enroll(PEER)
        with self._deployment("raw") as watch:
            size = self._workload.image.virtual_bytes
            lost = losing_time(watch, self._bytes_received, size, seconds_to_beat)
            return lost or self._to_login(watch)

    def _profiled_images(self) -> list[str]:
        checksum = f"{OUR_CHECKSUM}:{self._workload.image.sha256}"
        images = self._node.lab.images.get("/v1/images")["images"]
        return [i["name"] for i in images if i["profile_bytes"] and checksum in i["checksums"]]

    def _enroll(self, fields: dict[str, str], fast_track: bool = False, iso: bool = False) -> None:
        node = self._node
        node.blank()
        node.use_agent(iso)
        values = {**fields, "driver_info/fast_track": fast_track}
        patch = [{"op": "add", "path": f"/{name}", "value": values[name]} for name in values]
        self._ironic.change("PATCH", node.spec.uuid, "?reset_interfaces=true", patch)

    @contextmanager
    def _deployment(self, image_format: str, checksum: str = PEER_CHECKSUM) -> Iterator[Stopwatch]:
        node, file = self._node, self._workload.files[image_format]
        if checksum == OUR_CHECKSUM:
            digest = self._workload.image.sha256
        else:
            # Hashing it each time also brings it into the page cache.
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, checksum).hexdigest()
        instance_info = {
            "image_source": node.lab.publish(file, file.name),
            "image_disk_format": image_format,
            "image_os_hash_algo": checksum,
            "image_os_hash_value": digest,
        }
        self._ironic.set_field(node.spec.uuid, "instance_info", instance_info)
        self._ironic.set_field(node.spec.uuid, "extra/ssh_user", self._workload.image.user)
        os.sync()
        yield Stopwatch(node)
        wait.until(lambda: not node.record()["reservation"], "Ironic's step to end", BOOT_TIMEOUT)
        node.undeploy()

    def _to_login(self, watch: Stopwatch) -> Run:
        """A run counts only if the config drive's key and host name have arrived too."""
        watch.wait_for(stopwatch.LOGIN)
        watch.instance.wait_until_active()
        watch.instance.wait_for_ssh()
        if (name := watch.instance.run("hostname")) != self._node.name:
            raise GuestError(f"The instance calls itself {name!r}: it ignored its config drive.")
        return watch.run

    def _bytes_received(self) -> int:
        """By the node's management NIC, as its switch port counts them."""
        port = MANAGEMENT.port(self._node.spec.slot)
        (link,) = json.loads(host.run("ip", "-json", "-stats", "link", "show", port))
        return int(link["stats64"]["tx"]["bytes"])
