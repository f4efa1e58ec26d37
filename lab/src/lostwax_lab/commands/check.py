"""`check`: what the hypervisor makes of a node's hardware."""

import json
from dataclasses import asdict

import click

from lostwax_lab import lab
from lostwax_lab.commands.common import json_option
from lostwax_lab.commands.hardware import hardware_options
from lostwax_lab.machine.hardware import Hardware


@click.command(epilog="Example: lostwax-lab check --controller nvme --nic virtio-net")
@hardware_options
@json_option
def check(hardware: Hardware, as_json: bool) -> None:
    """Boot a node into the hypervisor's check mode, and print its report.

    It runs in a lab of its own, and exits with 0 only if the machine is supported.
    """
    # It loads Ironic, which would slow down every other command.
    from lostwax_lab import checkup

    with lab.private("check") as rack:
        report = checkup.run(rack.add_node("check", hardware))
    if as_json:
        click.echo(json.dumps(asdict(report)))
    else:
        for part in report.parts:
            verdict = "supported" if part.supported else f"not supported ({part.reason})"
            click.echo(f"{part.kind:<11} {part.name}: {verdict}")
        click.echo(f"This machine is {'supported' if report.supported else 'not supported'}.")
    if not report.supported:
        raise click.exceptions.Exit(1)
