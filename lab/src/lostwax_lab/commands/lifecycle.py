"""`up`, `down` and `status`."""

import json
from contextlib import suppress

import click
import rich.table

from lostwax_lab import network, openstack
from lostwax_lab.boards import enrolment
from lostwax_lab.boards.slot import Slot
from lostwax_lab.boards.spec import MAX_BOARDS, MAX_VMS, USER, BaseSpec, Equipment
from lostwax_lab.clients.http import Json
from lostwax_lab.commands.bmc import bmc_options, node_names
from lostwax_lab.commands.common import hint, json_option, output, state_option
from lostwax_lab.errors import ApiError, LabError, NotRunningError
from lostwax_lab.lab import Lab
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.node import Node
from lostwax_lab.openstack import compute
from lostwax_lab.openstack.projects import glance, horizon, neutron, nova
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace

_BASE = "base-0"


@click.command(epilog="Example: lostwax-lab up --nodes 2")
@state_option
@click.option(
    "--nodes",
    type=click.IntRange(0, network.MAX_NODES),
    default=1,
    show_default=True,
    help="Rack at least this many nodes, named node-0 and up.",
)
@click.option(
    "--boards",
    type=click.IntRange(0, MAX_BOARDS),
    default=0,
    help=f"Rack a base server with this many compute boards, named {_BASE}-board-0 and up.",
)
@click.option(
    "--vms",
    type=click.IntRange(0, MAX_VMS),
    default=0,
    help=f"Give that base server this many VM slots, named {_BASE}-vm-0 and up.",
)
@click.option(
    "--openstack",
    "with_openstack",
    is_flag=True,
    help="Add Keystone, Glance, Placement, Neutron, Nova and Horizon. The first use installs them.",
)
@click.option(
    "--horizon-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"Where Horizon answers on this machine's loopback. 0 is any free port. "
    f"[default: {horizon.PORT}, or any if that is taken]",
)
@bmc_options
def up(
    *,
    state: StateDir,
    nodes: int,
    boards: int,
    vms: int,
    with_openstack: bool,
    horizon_port: int | None,
    hardware: Hardware,
    quirks: dict[str, list[str]],
) -> None:
    """Start the lab: Ironic, the image service, a BMC, and nodes with empty disks.

    A lab that is already running keeps what it has.
    """
    if horizon_port is not None and not with_openstack:
        raise click.UsageError("--horizon-port needs --openstack.")
    if namespace.is_running(state):
        lab = Lab(state)
    else:
        services = openstack.ALL if with_openstack else ()
        lab = Lab.start(state, openstack=services, horizon_port=horizon_port)
    if with_openstack and not lab.cloud:
        raise LabError(
            f"The lab in {state.root} runs without OpenStack. First run: {hint(state, 'down')}"
        )
    present = lab.nodes()
    for name in node_names(nodes):
        node = present.get(name) or lab.add_node(name, hardware)
        if name in quirks:
            node.bmc.set_quirks(*quirks[name])
    if lab.cloud and "nova" in lab.cloud.services:
        for name, node in lab.nodes().items():
            if name not in present:
                compute.wait_until_offered(lab.cloud, node.record())
    if boards or vms:
        size = (hardware.cpus, hardware.memory_mib, hardware.disk_bytes)
        _ensure_base(lab, Equipment(boards, vms, *size))
    _print_status(_describe(lab))
    if lab.cloud:
        launch = ("--flavor", nova.FLAVOR, "--image", glance.IMAGE, "--key-name", nova.KEY_PAIR)
        command = ("openstack", "server", "create", *launch, "--network", neutron.TENANT, "first")
        click.echo(f"Launch an instance with: {hint(state, 'exec', '--user=demo', '--', *command)}")
    click.echo(f"Stop it with: {hint(state, 'down')}")


def _ensure_base(lab: Lab, wanted: Equipment) -> None:
    base = lab.bases().get(_BASE) or lab.add_base(_BASE, wanted)
    if len(base.boards) < wanted.boards or len(base.vms) < wanted.vms:
        raise LabError(
            f"{_BASE} was racked with --boards {len(base.boards)} --vms {len(base.vms)}, and "
            f"cannot grow. First run: {hint(lab.state, 'down')}"
        )
    if not all(map(enrolment.is_enrolled, base.slots)):
        enrolment.enrol(base)
        enrolment.offer_to_nova(base)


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
    report = {
        "running": True,
        "state": str(lab.state.root),
        "services": lab.services(),
        "nodes": [_describe_node(it) for it in lab.machines().values()],
    }
    if bases := lab.bases():
        report["bases"] = [_describe_base(base.spec) for base in bases.values()]
    if cloud := lab.cloud:
        passwords = {user: cloud.password(user) for user in ("demo", "admin")}
        report["openstack"] = {"horizon": cloud.horizon_url, "passwords": passwords}
    return report


def _describe_base(base: BaseSpec) -> Json:
    files = ("password_file", "certificate", "firmware_key")
    access = {"name": base.name, "url": base.url, "user": USER}
    return access | {name: str(getattr(base, name)) for name in files}


def _describe_node(node: Node | Slot) -> Json:
    """What a stopped service would have told stays null. A slot has no hypervisor to ask about."""
    facts: Json = {
        "name": node.name,
        "address": None,
        "cpus": (node.spec.hardware if isinstance(node, Node) else node.base.spec.equipment).cpus,
        **dict.fromkeys(("power", "provision_state", "percent_copied", "cpus_virtualized")),
    }
    with suppress(NotRunningError):
        facts["address"] = str(node.tenant_address)
        facts["power"] = "on" if node.bmc.powered() else "off"
        if isinstance(node, Node):
            facts["cpus_virtualized"] = sum(node.virtualized())
    with suppress(NotRunningError, ApiError):
        record = node.record()
        facts["provision_state"] = record["provision_state"]
        with suppress(NotRunningError, ApiError):
            if server := compute.server_on(node.lab.cloud, record):
                facts["address"] = server.address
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
    if cloud := report.get("openstack"):
        out.print(f"Services: {', '.join(report['services'])}")
        if cloud["horizon"]:
            out.print(f"Open Horizon in this machine's browser: {cloud['horizon']}")
        for user, password in cloud["passwords"].items():
            out.print(f"  User {user}, password {password}")
    for base in report.get("bases", ()):
        out.print(f"Inside it, {base['name']} serves Redfish at {base['url']}")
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
