"""The part of the node that a migration gives the instance to."""

import time
from dataclasses import replace

from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import (
    client,
    config_drive,
    devices,
    ending,
    handover,
    large_sectors,
    network,
    orphans,
    policy,
    power,
    record,
    revocation,
    root_device,
    verdict,
)
from lostwax_ironic.errors import DownloadFailed
from lostwax_ironic.fence import rules
from lostwax_ironic.journal import Entry, Stage
from lostwax_ironic.transfer import (
    display,
    errand,
    holding,
    nics,
    ownership,
    reboot,
    source,
    tenant_network,
)
from lostwax_ironic.transfer.turn import Action, Turn, failing, noting

LOG = log.getLogger(__name__)

UNDEPLOYED = "The source was undeployed"


def look(turn: Turn) -> Action | None:
    """Return what is due."""
    entry = turn.entry
    if entry.stage is Stage.MOVED:
        return ownership.complete
    if entry.stage is Stage.ENDING:
        return _release
    node, theirs = turn.peer()
    if entry.stage is Stage.ARRIVED:
        if node and theirs is None:
            return noting(stage=Stage.ENDING, error=UNDEPLOYED, cancelled=True)
        return ownership.take
    if not entry.error and (objection := look_for_objection(turn, node, theirs)):
        return objection

    match entry.stage:
        case Stage.NEW | Stage.PREPARING if entry.error:
            return noting(stage=Stage.ENDING)
        case Stage.NEW if theirs:
            return _look_at_source(turn, theirs)
        case Stage.PREPARING:
            return _prepare
        case Stage.STARTING if not entry.error:
            return reboot.start
        case _:
            return _look_at_boot(turn) if entry.cold else _look_at_transfer(turn)


def look_for_objection(turn: Turn, node: Node | None, theirs: Entry | None) -> Action | None:
    """Take up an ``abort``, or the source's reason to give up."""
    if holding.is_aborted(turn):
        return failing(source.CANCELLED, cancelled=True)
    if theirs:
        return failing(theirs.error, cancelled=theirs.cancelled) if theirs.error else None
    shown = display.shown(node, turn.entry) if node else {}
    if shown.get("state") == display.State.FIT:
        return None
    is_cancelled = shown.get("state") != display.State.FAILED
    return failing(shown.get("error") or UNDEPLOYED, cancelled=is_cancelled)


def _look_at_source(turn: Turn, theirs: Entry) -> Action | None:
    entry = turn.entry
    if not entry.is_surveyed:
        return _survey
    if theirs.stage is not (Stage.SENT if entry.cold else Stage.RUNNING):
        return None
    return noting(
        stage=Stage.PREPARING,
        is_touched=True,
        transfer=theirs.transfer,
        deployment=None if entry.cold else theirs.deployment,
    )


def _survey(turn: Turn) -> None:
    task = turn.task
    task.driver.boot.validate_hypervisor(task)
    turn.note(
        nics=nics.survey(task, must_swap=not turn.entry.cold),
        kept={"capabilities": task.node.instance_info.get("capabilities")},
    )


def _prepare(turn: Turn) -> None:
    task, node, entry = turn.task, turn.node, turn.entry
    origin = Node.get_by_uuid(task.context, entry.peer)
    settings = record.policy(origin) or policy.running(origin).values
    # They say whether the instance has Secure Boot.
    _set_capabilities(node, origin.instance_info.get("capabilities"))
    node.conductor_affinity = turn.manager.conductor.id
    power.switch_off(task)
    if node.driver_internal_info.get("agent_start_attempted"):
        task.driver.boot.clean_up_ramdisk(task)
    nics.take_peers_addresses(node, entry)

    record.forget(node)
    record.begin(node)
    if entry.cold:
        credentials = _deploy_disk(turn, origin, settings)
        is_resident = settings.get("policy") == policy.RESIDENT
        record.set_hidden(node, devices.hidden(node) if is_resident else None)
    else:
        credentials = client.connect().credentials(str(entry.deployment))
        record.set_hidden(node, record.hidden(origin))
    record.set_deployment(node, credentials.deployment)
    record.set_policy(node, settings)
    if fence := record.fence(origin):
        record.set_fence(node, replace(fence, deployment=credentials.deployment))

    network.connect(task)
    tenant_network.prepare(task, entry)
    # With the real media, an early start would begin to take the instance.
    task.driver.boot.settle_secure_boot(task)
    task.driver.boot.prepare_hypervisor(task, credentials)
    turn.note(stage=Stage.STARTING, deployment=credentials.deployment, is_written=not entry.dry_run)


def _deploy_disk(turn: Turn, origin: Node, settings: policy.Policy) -> client.Credentials:
    """Create an ordinary deployment of the image that a cold source has sent."""
    node, service, name = turn.node, client.connect(), str(turn.entry.name)
    try:
        drive = config_drive.render(origin)
    except DownloadFailed as error:
        # Its URL has a short life, and the instance has read it at its first boot.
        LOG.warning("Node %s gets no config drive. %s", node.uuid, error)
        drive = None
    image = service.image(name)
    if drive and image and image.sector_size == large_sectors.SECTOR_BYTES:
        drive = large_sectors.convert(drive)
    revocation.revoke_all(service, node)
    record.set_image(node, name)
    fence = record.fence(origin)
    return service.create_deployment(
        image=name,
        node=node.uuid,
        config_drive=drive,
        root_device=root_device.hints(node),
        policy=settings,
        owner=handover.owner_of(origin),
        creator=orphans.creator(),
        fence=rules.of(node, fence) if fence else None,
    )


def _look_at_transfer(turn: Turn) -> Action | None:
    entry = turn.entry
    transfer = errand.look(entry)
    if transfer.state == "fit":
        return noting(stage=Stage.ENDING, error=None)
    if transfer.state in ("failed", "cancelled"):
        if not entry.error and (objection := look_for_objection(turn, *turn.peer())):
            return objection
        return source.ending_in(entry, transfer)
    display.follow(turn, transfer)
    if transfer.state == "committed":
        return reboot.look_at_arrival(turn, transfer, noting(stage=Stage.ARRIVED, error=None))
    if power.is_seen_off(turn.node):
        return failing("The destination was powered off during the migration")
    return None


def _look_at_boot(turn: Turn) -> Action | None:
    """Once the operating system has started here, the source's disk is out of date."""
    entry = turn.entry
    made = errand.deployment(entry) or client.Deployment(str(entry.deployment), "revoked")
    match verdict.of_boot(made, time.time() - entry.since):
        case verdict.Done():
            return noting(stage=Stage.ARRIVED, error=None)
        case verdict.Failed(reason) if not entry.error:
            return failing(reason)
        case _:
            return noting(stage=Stage.ENDING) if entry.error else None


def _release(turn: Turn) -> None:
    task, node, entry = turn.task, turn.node, turn.entry
    if entry.is_touched:
        ending.clean_up(task)
        task.driver.boot.clean_up_check(task)
        nics.restore_addresses(node, entry)
        tenant_network.withdraw(task)
        _set_capabilities(node, entry.kept["capabilities"])
        node.del_driver_internal_info("deploy_boot_mode")
        record.forget(node)
    if entry.is_written:
        display.conclude(node, entry)
        holding.retire(turn)
    else:
        holding.give_back(turn)


def _set_capabilities(node: Node, value: object) -> None:
    others = {name: kept for name, kept in node.instance_info.items() if name != "capabilities"}
    node.instance_info = others if value is None else {**others, "capabilities": value}
