"""`bench`: one benchmark, with its peer in the same run."""

import json

import click

from lostwax_lab import lab
from lostwax_lab.bench import boot as boot_benchmark
from lostwax_lab.commands.common import json_option, output
from lostwax_lab.image import Image


@click.group(epilog="Example: lostwax-lab bench boot --json")
def bench() -> None:
    """Run a benchmark, in a lab of its own. Keep the machine otherwise idle."""


@bench.command(epilog="Example: lostwax-lab bench boot --runs 5 --json")
@click.option(
    "--runs", type=click.IntRange(3, 100), default=3, show_default=True, help="Streamed boots."
)
@json_option
def boot(runs: int, as_json: bool) -> None:
    """Power-on to login from an empty disk, against a disk that holds the image."""
    progress = output(stderr=True)
    image = Image.guest("debian")
    with lab.private("bench") as rack:
        result = boot_benchmark.run(rack, image, runs, progress.print)
    click.echo(json.dumps(result) if as_json else boot_benchmark.describe(result))
