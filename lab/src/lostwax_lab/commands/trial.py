"""`try`: one image on one node, from an empty disk until the hypervisor has left."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import rich.console

from lostwax_lab import host, lab
from lostwax_lab.commands.common import output
from lostwax_lab.commands.hardware import hardware_options
from lostwax_lab.errors import LabError, WaitError
from lostwax_lab.image import Image
from lostwax_lab.instance import COPY_TIMEOUT, Instance
from lostwax_lab.machine.hardware import GIB, Hardware
from lostwax_lab.node import Node
from lostwax_lab.timeline import Timeline

_SHUTDOWN_TIMEOUT = 60


@click.command(
    "try",
    context_settings={"show_default": True},
    epilog="Example: lostwax-lab try debian.qcow2 --cpus 4 --expect login:",
)
@click.argument("image", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@hardware_options
@click.option(
    "--disk-gib",
    type=click.IntRange(1, 8192),
    show_default="the image's size and 1 GiB",
    help="Size of the disk.",
)
@click.option("--expect", metavar="TEXT", help="Also wait for TEXT on the serial console.")
@click.option(
    "--keep-disk",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Shut the guest down, and save its disk as this raw image.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=COPY_TIMEOUT,
    help="Seconds in which the hypervisor must have left.",
)
@click.option(
    "--expect-timeout",
    type=click.IntRange(0),
    default=300,
    help="Seconds after that in which TEXT must have shown.",
)
def try_(
    *,
    image: Path,
    hardware: Hardware,
    disk_gib: int | None,
    expect: str | None,
    keep_disk: Path | None,
    timeout: int,
    expect_timeout: int,
) -> None:
    """Deploy IMAGE (raw, qcow2, VMDK, VHD or VHDX; UEFI) to a node until the hypervisor has left.

    It runs in a lab of its own, powers the node off at the end, and exits with 0 only on success.
    """
    if keep_disk:
        _check_destination(keep_disk, image)
    out = output()
    source = Image.read(image)
    hardware = replace(hardware, disk_bytes=disk_gib * GIB if disk_gib else source.roomy_disk_bytes)
    out.print("Starting a lab.")
    with lab.private("try") as rack:
        node = rack.add_node("trial", hardware)
        out.print(f"Deploying {image} to an empty disk.")
        Timeline(Instance.deploy(node, source), out, expect).follow(timeout, expect_timeout)
        if keep_disk:
            _save_disk(node, keep_disk, out)
    out.print("Success. The node is powered off.")


def _check_destination(destination: Path, image: Path) -> None:
    if destination.exists() and destination.samefile(image):
        raise LabError("--keep-disk would overwrite the image. Give it another file.")
    if destination.exists() and not destination.is_file():
        raise LabError(f"--keep-disk writes plain files, and {destination} is not one.")
    if not (destination.parent.is_dir() and os.access(destination.parent, os.W_OK)):
        raise LabError(f"--keep-disk cannot write in {destination.parent}. Choose another folder.")


def _save_disk(node: Node, destination: Path, out: rich.console.Console) -> None:
    if node.bmc.powered():
        try:
            node.shut_down(_SHUTDOWN_TIMEOUT)
        except WaitError:
            out.print("The guest ignored the power button, so its file systems may need a check.")
            node.bmc.set_quirks()
            node.bmc.reset("ForceOff")
    with tempfile.TemporaryDirectory(dir=destination.parent) as folder:
        draft = Path(folder) / "disk.raw"
        host.run("cp", "--sparse=always", "--", node.spec.disk, draft)
        draft.replace(destination)
    out.print(f"The disk is saved as {destination}.")
