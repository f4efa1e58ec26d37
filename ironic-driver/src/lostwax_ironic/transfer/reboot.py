"""A source that boots a hypervisor of the transfer's own: to send its disk cold, or to restore."""

from dataclasses import replace

from ironic.common import exception, states
from ironic.conductor import utils as manager_utils
from oslo_log import log

from lostwax_ironic import (
    client,
    devices,
    guard,
    network,
    policy,
    power,
    progress,
    record,
    revocation,
)
from lostwax_ironic.conf import CONF
from lostwax_ironic.fence import rules
from lostwax_ironic.journal import Kind, Stage
from lostwax_ironic.record_types import Phase
from lostwax_ironic.resources import Transfer
from lostwax_ironic.transfer import errand
from lostwax_ironic.transfer.turn import Action, Turn

LOG = log.getLogger(__name__)

_HALF_RESTORED = "The disk may be half overwritten, so the node stays off: restore or rebuild it"
_UNFENCED = "The disk would boot with no fence, so the node stays off: restore or rebuild it"
_UNHEARD = (
    "Lostwax: the node has the instance, but was not heard to resume it. Check the management "
    "network, and reboot the node if the instance does not answer then."
)


def ask_to_shut_down(turn: Turn) -> None:
    """Press the power button, and give the instance the configured time."""
    seconds = CONF.conductor.soft_power_off_timeout
    try:
        manager_utils.node_power_action(turn.task, states.SOFT_POWER_OFF, timeout=seconds)
    except exception.IronicException as error:
        LOG.warning("The instance of node %s did not shut down. %s", turn.node.uuid, error)


def stop_instance(turn: Turn) -> None:
    """Shut the instance down. One that is to be overwritten need not be asked."""
    node = turn.node
    if turn.entry.cold:
        ask_to_shut_down(turn)
    power.switch_off(turn.task)
    if turn.entry.kind is Kind.RESTORE:
        # From here the node boots from its disk, unless the restore succeeds.
        if record.is_live(node):
            record.set_complete(node, 0)
        progress.clear(node)
        revocation.revoke_all(client.connect(), node)
    turn.note(stage=Stage.ASKING)


def prepare(turn: Turn) -> None:
    """Give the node the transfer's boot media."""
    task, node = turn.task, turn.node
    if turn.entry.kind is Kind.RESTORE and record.hidden(node) is None:
        record.set_hidden(node, devices.hidden(node))
    if not record.needs_media(node):
        network.connect(task)
    credentials = client.connect().credentials(str(turn.entry.deployment))
    if turn.entry.kind is Kind.RESTORE and (fence := record.fence(node)):
        # The addresses in the checkpoint's rules may be another tenant's by now.
        client.connect().set_fence(credentials.deployment, rules.of(node, fence))
        record.set_fence(node, replace(fence, deployment=credentials.deployment))
    task.driver.boot.prepare_hypervisor(task, credentials)
    turn.note(stage=Stage.STARTING, is_written=turn.entry.kind is Kind.RESTORE)


def start(turn: Turn) -> None:
    """Power the node on, if it is not."""
    manager_utils.node_power_action(turn.task, states.POWER_ON)
    turn.note(stage=Stage.RUNNING)


def look_at_arrival(turn: Turn, transfer: Transfer, then: Action) -> Action | None:
    """Return ``then`` once the node runs the instance that it was given, or nobody can tell."""

    def cold_boot(turn: Turn) -> None:
        LOG.warning("Node %s has the instance but is off: booting it", turn.node.uuid)
        manager_utils.node_power_action(turn.task, states.POWER_ON)
        then(turn)

    def go_on_unheard(turn: Turn) -> None:
        # It may only be cut off from the image service, so its power is left alone.
        LOG.warning("Node %s: %s", turn.node.uuid, _UNHEARD)
        manager_utils.node_history_record(turn.node, event=_UNHEARD, event_type=turn.entry.kind)
        then(turn)

    if power.is_seen_off(turn.node):
        return cold_boot
    made = errand.deployment(turn.entry)
    report = made.hypervisor if made else None
    if transfer.step == "resumed" or (report and report.alive and report.stage != "preparing"):
        return then
    return go_on_unheard if errand.is_silent(turn.entry, transfer) else None


def look_at_restored(turn: Turn, transfer: Transfer) -> Action | None:
    """Follow a restore that is committed."""
    return look_at_arrival(turn, transfer, _keep_restored)


def _keep_restored(turn: Turn) -> None:
    node = turn.node
    record.set_deployment(node, str(turn.entry.deployment))
    record.set_policy(node, {**record.policy(node), "policy": policy.RESIDENT})
    if policy.running(node).values["policy"] != policy.RESIDENT:
        node.set_instance_info("lostwax_policy", policy.RESIDENT)
    guard.remember(node)
    record.begin(node)
    record.set_phase(node, Phase.RESIDENT)
    turn.note(stage=Stage.ENDING, error=None, deployment=None, is_touched=False)


def resume_instance(turn: Turn) -> None:
    """Give the instance its boot path and its power back."""
    task, node, entry = turn.task, turn.node, turn.entry
    # Until the image service was asked, the boot path was not changed.
    if entry.transfer or entry.kind is Kind.RESTORE:
        power.switch_off(task)
        if record.needs_media(node):
            task.driver.boot.take_over_hypervisor(task)
        else:
            task.driver.boot.switch_to_disk(task)
    if entry.is_written or (record.fence(node) and not record.needs_media(node)):
        why = _HALF_RESTORED if entry.is_written else _UNFENCED
        turn.note(is_touched=False, error=f"{str(entry.error).rstrip('.')}. {why}")
        return
    # Apart from the power-on, so that no repetition switches off an instance that runs.
    turn.note(is_touched=False, needs_power=entry.was_on)


def power_on(turn: Turn) -> None:
    """Start the instance that ``resume_instance`` has made ready."""
    manager_utils.node_power_action(turn.task, states.POWER_ON)
    turn.note(needs_power=False)
