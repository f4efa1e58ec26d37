"""QEMU's own live migration of the same guest, with no hypervisor in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lostwax_lab import host, network, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import TransferError
from lostwax_lab.image import Image
from lostwax_lab.instance import BOOT_TIMEOUT, Instance
from lostwax_lab.machine.console import LOGIN_PROMPT
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.migration.transfer import TIMEOUT
from lostwax_lab.node import Node
from lostwax_lab.standalone import config_drive_image

_URI = f"tcp:{network.LOOPBACK}:7490"
_UNLIMITED = 1 << 40
_DOWNTIME_MS = 10
"""QEMU uses all the pause that it is allowed, so its default of 300 would flatter us."""


def hardware(ours: Hardware) -> Hardware:
    """The same, with two pages more.

    For RAM in whole multiples of 256 KiB, QEMU 7.2 collects dirty bits on a path that leaves the
    emulated TLBs writable (`cpu_physical_memory_sync_dirty_bitmap`). It then misses later writes,
    and the guest crashes at the destination.
    """
    return replace(ours, extra_memory_kib=8)


def install(node: Node, image: Image) -> None:
    """Write a raw image to a node's disk, with a config drive behind it."""
    disk = node.spec.disk
    host.run("cp", "--sparse=always", image.path, disk)
    with disk.open("r+b") as file:
        file.seek(image.virtual_bytes)
        file.write(config_drive_image(node))
        file.truncate(node.spec.hardware.disk_bytes)
    host.run("sgdisk", "--move-second-header", disk)
    host.run("sgdisk", f"--new=0:{image.virtual_bytes >> 10}K:+1M", disk)


def boot(node: Node, other: Node, image: Image) -> Instance:
    """The two nodes share one disk, so the peer has only memory to move."""
    install(node, image)
    other.spec.disk.unlink()
    other.spec.disk.hardlink_to(node.spec.disk)
    # QEMU makes a card's serial number from its MAC, and refuses a destination with another.
    for ours, theirs in zip(node.spec.nics, other.spec.nics, strict=True):
        other.spec.set_mac(theirs, ours.mac)
    instance = Instance(node, node.console.from_now(), user="root")
    node.bmc.reset("On")
    instance.console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
    return instance


@contextmanager
def _link() -> Iterator[None]:
    """Two emulators talk over loopback, which is then as fast as a port of the switch."""
    network.shape("lo")
    try:
        yield
    finally:
        host.run("tc", "qdisc", "delete", "dev", "lo", "root")


def migrate(instance: Instance, destination: Node) -> Json:
    """Returns QEMU's own account."""
    source = instance.node
    destination.spec.incoming_mark.touch()
    destination.bmc.reset("On")
    destination.spec.incoming_mark.unlink()
    destination.ask_emulator("migrate-incoming", {"uri": _URI})
    limits: Json = {"max-bandwidth": _UNLIMITED, "downtime-limit": _DOWNTIME_MS}
    source.ask_emulator("migrate-set-parameters", limits)

    def ended() -> Json | None:
        account: Json = source.ask_emulator("query-migrate")
        if account["status"] == "failed":
            raise TransferError(f"QEMU's migration failed: {account.get('error-desc')}")
        return account if account["status"] == "completed" else None

    def resumed() -> bool:
        return bool(destination.ask_emulator("query-status")["running"])

    with _link():
        source.ask_emulator("migrate", {"uri": _URI})
        account = wait.until(ended, "QEMU's migration to end", TIMEOUT, interval=0.5)
        wait.until(resumed, "QEMU to resume the guest", TIMEOUT)
    source.bmc.reset("ForceOff")
    instance.follow(destination)
    return account
