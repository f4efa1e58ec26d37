"""Check a request for a transfer, and refuse by name what Ironic can see."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ironic.common import states
from ironic.common.context import RequestContext
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import (
    boot,
    caller,
    client,
    devices,
    fields,
    handover,
    kin,
    names,
    orphans,
    power,
    record,
    request,
)
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField, NotFound, Refused
from lostwax_ironic.journal import Entry, Kind, Stage
from lostwax_ironic.options import MAX_DOWNTIME_MS
from lostwax_ironic.transfer import nics, suitability


def admit(task: TaskManager, entry: Entry, args: Mapping[str, Any]) -> Entry:
    """Return the journal that carries out the step's arguments, or raise why not."""
    entry = with_options(task, entry, args)
    if entry.reboots_source:
        _check_bootable(task, entry)
    else:
        _check_resident(task.node, entry)
    if entry.kind is Kind.MIGRATION:
        return replace(
            with_destination(task, entry, args, suitability.for_server(cold=entry.cold)),
            name=orphans.IN_TRANSIT + entry.id if entry.cold else None,
            nics=nics.survey(task, must_swap=not entry.cold),
        )

    entry = replace(entry, name=checked_name(args["name"]))
    if entry.kind is Kind.RESTORE:
        _check_checkpoint(task.node, str(entry.name))
    elif entry.kind is Kind.SNAPSHOT and client.connect().image(str(entry.name)):
        raise Refused(problem=f"There is an image {entry.name}", cure="choose another name")
    return entry


def with_options(task: TaskManager, entry: Entry, args: Mapping[str, Any]) -> Entry:
    """Check what every request must meet, and read the arguments that all kinds share."""
    _check_caller(task.context)
    _check_safety(task)
    _check_fence(task.node, entry)
    downtime = args.get("downtime_ms", CONF.lostwax.downtime_ms)
    return replace(
        entry,
        cold=fields.boolean("cold", args.get("cold", False)),
        dry_run=fields.boolean("dry_run", args.get("dry_run", False)),
        downtime_ms=fields.whole_number("downtime_ms", downtime, 1, MAX_DOWNTIME_MS),
    )


def checked_name(name: object) -> str:
    """Return the name of a checkpoint or an image."""
    if not (isinstance(name, str) and names.PATTERN.fullmatch(name)):
        problem = "must be up to 128 letters, digits, dots, dashes and underscores"
        raise BadField(field="The name", problem=f"{problem}, and start with a letter or digit")
    if name.startswith(orphans.IN_TRANSIT):
        raise BadField(field="The name", problem=f"must not start with {orphans.IN_TRANSIT}")
    return name


def _check_caller(context: RequestContext) -> None:
    if not caller.is_operator(context):
        raise Refused(
            problem="Only the cloud's administrators may move, save or restore an instance",
            cure="use the admin role in the system scope",
        )


def _check_safety(task: TaskManager) -> None:
    if len(task.node.driver_internal_info["service_steps"]) > 1:
        raise Refused(problem="A transfer must be the only service step", cure="ask for it alone")
    if CONF.conductor.poweroff_in_servicefail and not isinstance(
        task.driver.power, power.LostwaxPower
    ):
        raise Refused(
            problem="[conductor]poweroff_in_servicefail could power the instance off",
            cure="give the node the power interface lostwax, which prevents that",
        )


def _check_fence(node: Node, entry: Entry) -> None:
    fence = record.fence(node)
    if fence and (fence.is_closed or not (record.needs_media(node) or entry.kind is Kind.RESTORE)):
        raise Refused(
            problem="The fenced instance has been stopped, for want of its hypervisor",
            cure="end the node's maintenance" if fence.is_closed else "restore or rebuild it",
        )


def _check_resident(node: Node, entry: Entry) -> None:
    check_whole(node)
    can_be_cold = entry.kind is not Kind.CHECKPOINT
    if not record.is_resident(node):
        raise Refused(
            problem="The instance has no hypervisor under it, as with the policy vanish",
            cure="use --cold, which shuts it down" if can_be_cold else "use snapshot --cold",
        )
    if node.power_state == states.POWER_OFF:
        cure = "power it on, or use --cold" if can_be_cold else "power it on"
        raise Refused(problem="The instance is powered off", cure=cure)
    devices.ignored(node)
    report = client.connect().deployment(record.deployment(node)).hypervisor
    if report and not report.alive:
        raise Refused(
            problem=f"The hypervisor was last heard {report.seconds_since_heard:.0f} s ago",
            cure="check the management network",
        )


def check_whole(node: Node) -> None:
    """Refuse an instance that still needs the image service."""
    if record.is_copying(node):
        raise Refused(
            problem="The node's disk is still being filled",
            cure="wait for the copy with `openstack lostwax status --watch`",
        )


def _check_bootable(task: TaskManager, entry: Entry) -> None:
    check_whole(task.node)
    if obstacle := boot.obstacle(task) or request.of_machine(task.node):
        raise obstacle
    task.driver.boot.validate_hypervisor(task)
    if entry.kind is Kind.RESTORE:
        devices.hidden(task.node)
    # The instance is not shut down for a service that is out of order.
    client.connect().deployments_of(task.node.uuid)


def with_destination(
    task: TaskManager, entry: Entry, args: Mapping[str, Any], check: suitability.Check
) -> Entry:
    """Find a migration the node that was named, or else a like one."""
    is_novas = "nova_host_id" in task.node.instance_info
    # A dry run changes nothing that Nova knows of.
    if is_novas and not (entry.dry_run or fields.boolean("nova", args.get("nova", False))):
        raise Refused(
            problem="Nova owns the instance, and would lose track of it",
            cure="use `openstack lostwax migrate` or `openstack server migrate --live-migration`",
        )
    if wanted := args.get("destination"):
        peer = suitability.named(task, str(wanted), check)
    else:
        peer = suitability.choose(task, check, cold=entry.cold)
    return replace(
        entry,
        # A cold migration asks no more of the two machines than has been checked by now.
        stage=Stage.ENDING if entry.cold and entry.dry_run else Stage.NEW,
        peer=peer,
        is_any_peer=not wanted,
    )


def _check_checkpoint(node: Node, name: str) -> None:
    """The image service checks too, but only once this node's instance has been ended."""
    service = client.connect()
    checkpoints = {each.name: each for each in service.checkpoints()}
    if name not in checkpoints:
        raise Refused(
            problem=f"There is no checkpoint {name}", cure="see `openstack lostwax checkpoint list`"
        )
    checkpoint = checkpoints[name]
    if checkpoint.fenced != bool(record.fence(node)):
        has, lacks = ("", " not") if checkpoint.fenced else (" not", "")
        raise Refused(
            problem=f"The checkpoint {name} is{has} fenced, but this node's instance is{lacks}",
            cure="restore it over an instance that is as it was",
        )
    # A damaged transfer is lost for good, so waiting for it would bar every restore.
    transfers = service.transfers(skip_damaged=True)
    relatives = kin.of([checkpoint.deployment], transfers, checkpoints.values())
    # An instance of the node owner's private image is deployed, and so saved, in the owner's name.
    is_its_own = any(record.has_deployment(node, each) for each in relatives)
    if record.is_live(node) and not is_its_own and checkpoint.owner != handover.owner_of(node):
        raise Refused(
            problem=f"The checkpoint {name} is of another project than this node's instance",
            cure="restore it onto an available node",
        )
    for each in relatives:
        with suppress(NotFound):
            deployment = service.deployment(each)
            if deployment.state != "revoked" and deployment.node != node.uuid:
                raise Refused(
                    problem=f"The checkpoint's instance still runs on node {deployment.node}",
                    cure="restore that node, or undeploy it first",
                )
