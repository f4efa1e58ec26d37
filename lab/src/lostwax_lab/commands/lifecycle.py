"""`up`, `down` and `status`."""

import json
from contextlib import suppress

import click
import rich.table

from lostwax_lab.clients.http import Json
from lostwax_lab.commands.common import hint, json_option, output, state_option
from lostwax_lab.errors import ApiError, NotRunningError
from lostwax_lab.lab import Lab
from lostwax_lab.machine.spec import Hardware
from lostwax_lab.node import Node
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace, network


@click.command(epilog="Example: lostwax-lab up --nodes 2")
@state_option
@click.option(
    "--nodes",
    type=click.IntRange(0, network.MAX_NODES),
    default=1,
    show_default=True,
    help="Rack at least this many nodes, named node-0 and up.",
)
def up(state: StateDir, nodes: int) -> None:
    """Start the lab: Ironic, the image service, a BMC, and nodes with empty disks.

    A lab that is already running keeps what it has.
    """
    lab = Lab(state) if namespace.is_running(state) else Lab.start(state)
    present = lab.nodes()
    for name in (f"node-{number}" for number in range(nodes)):
        if name not in present:
            lab.add_node(name, Hardware())
    _print_status(_describe(lab))
    click.echo(f"Stop it with: {hint(state, 'down')}")


@click.command(epilog="Example: lostwax-lab down")
@state_option
def down(state: StateDir) -> None:
    """Stop the lab and every node in it.

    Logs, consoles and disks stay in the lab's folder until it is started again.
    """
    click.echo("The lab is down." if namespace.stop(state) else "The lab was not running.")


@click.command(epilog="Example: lostwax-lab status --json")
@state_option
@json_option
def status(state: StateDir, as_json: bool) -> None:
    """Show the services and the nodes. Exits with 1 unless the whole lab is running."""
    if namespace.is_running(state):
        report = _describe(Lab(state))
    else:
        report = {"running": False, "state": str(state.root), "services": {}, "nodes": []}
    if as_json:
        click.echo(json.dumps(report))
    elif report["running"]:
        _print_status(report)
    else:
        click.echo(f"No lab is running in {state.root}. Start one with: {hint(state, 'up')}")
    if not report["running"] or not all(report["services"].values()):
        raise click.exceptions.Exit(1)


def _describe(lab: Lab) -> Json:
    return {
        "running": True,
        "state": str(lab.state.root),
        "services": lab.services(),
        "nodes": [_describe_node(node) for node in lab.nodes().values()],
    }


def _describe_node(node: Node) -> Json:
    """What a stopped service would have told stays null."""
    facts: Json = {
        "name": node.name,
        "address": str(node.tenant_address),
        "cpus": node.spec.hardware.cpus,
        **dict.fromkeys(("power", "provision_state", "percent_copied", "cpus_virtualized")),
    }
    with suppress(NotRunningError):
        facts["power"] = "on" if node.bmc.powered() else "off"
        facts["cpus_virtualized"] = sum(node.virtualized())
    with suppress(NotRunningError, ApiError):
        record = node.record()
        facts["provision_state"] = record["provision_state"]
        if deployment := record["driver_internal_info"].get("lostwax_deployment"):
            progress = node.lab.images.deployment(deployment)
            percent = (progress["hypervisor"] or {}).get("percent", 0)
            facts["percent_copied"] = 100 if progress["completed"] else int(percent)
    return facts


def _print_status(report: Json) -> None:
    out = output()
    out.print(f"The lab in {report['state']} is running.")
    for name, running in report["services"].items():
        if not running:
            out.print(f"Its {name} service has stopped: see logs/{name}.log there.")
    if not report["nodes"]:
        return
    columns = {
        "name": "NODE",
        "address": "ADDRESS",
        "power": "POWER",
        "provision_state": "IRONIC",
        "percent_copied": "% COPIED",
        "cpus": "CPUS",
        "cpus_virtualized": "VIRTUALIZED",
    }
    table = rich.table.Table(*columns.values(), box=None, pad_edge=False)
    for node in report["nodes"]:
        table.add_row(*("-" if node[key] is None else str(node[key]) for key in columns))
    out.print(table)
