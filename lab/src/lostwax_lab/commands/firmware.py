"""`firmware`: an image to update a node with."""

from pathlib import Path

import click

from lostwax_lab.machine import firmware as flash
from lostwax_lab.machine.hardware import Hardware


@click.command(epilog="Example: lostwax-lab firmware 2.0.0 build/lab/run/http/bios-2.0.0.fd")
@click.argument("version")
@click.argument("destination", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--secure-boot", is_flag=True, help="Make it for nodes with Secure Boot.")
@click.option(
    "--code",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A 4 MiB build of OVMF's code, in place of this machine's.",
)
def firmware(version: str, destination: Path, secure_boot: bool, code: Path | None) -> None:
    """Write a firmware image of this VERSION, which the BMC's SimpleUpdate takes, to a new file."""
    if not destination.parent.is_dir():
        raise click.UsageError(f"There is no folder {destination.parent}. Is the lab up?")
    hardware = Hardware(secure_boot=secure_boot)
    image = flash.build(version, hardware, code)
    flash.verify(image, hardware)
    with destination.open("xb") as file:
        file.write(image)
