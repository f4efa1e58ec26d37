"""The part of the node that has the service step."""

import time

from ironic.common import states

from lostwax_ironic import power, record
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import Refused
from lostwax_ironic.journal import Entry, Kind, Stage
from lostwax_ironic.resources import Transfer
from lostwax_ironic.transfer import display, errand, holding, nics, reboot, suitability
from lostwax_ironic.transfer.turn import Action, Turn, failing, noting

# The outcome waits for the destination to be free again, but not for a BMC that has died.
RELEASE_SECONDS = 120
CANCELLED = "Cancelled by request"
UNDEPLOYED = "The instance was undeployed"


def look(turn: Turn) -> Action | None:
    """Return what is due."""
    entry = turn.entry
    has_passed_on = entry.cold and entry.stage in (Stage.SENT, Stage.MOVED, Stage.KEEPING)
    if has_passed_on and turn.node.power_state == states.POWER_ON:
        # Its disk still boots, and would run beside the copy.
        return lambda turn: power.switch_off(turn.task)
    if entry.stage is Stage.MOVED:
        return _let_go if turn.peer()[1] is None else None
    if entry.stage is Stage.KEEPING:
        return _look_at_copy(turn)
    if entry.stage is Stage.ENDING:
        return look_at_end(turn, reboot.resume_instance)
    if not entry.error and (objection := look_for_objection(turn)):
        return objection

    match entry.stage:
        case Stage.NEW | Stage.STOPPING if entry.error:
            return noting(stage=Stage.ENDING)
        case Stage.NEW:
            return lambda turn: begin(turn, suitability.for_server(cold=entry.cold))
        case Stage.STOPPING:
            return look_before_stopping(turn, reboot.stop_instance)
        case Stage.ASKING:
            return _ask
        case Stage.PREPARING if not entry.error:
            return reboot.prepare
        case Stage.STARTING if not entry.error:
            return reboot.start
        case Stage.SENT:
            return _look_at_destination(turn)
        case _:
            return _look_at_transfer(turn)


def look_for_objection(turn: Turn) -> Action | None:
    """Take up an ``abort``, or the destination's reason to give up."""
    if holding.is_aborted(turn):
        return failing(CANCELLED, cancelled=True)
    node, theirs = turn.peer()
    if theirs:
        return failing(theirs.error, cancelled=theirs.cancelled) if theirs.error else None
    shown = display.shown(node, turn.entry) if node else {}
    if shown.get("error"):
        return failing(shown["error"], cancelled=shown["state"] == display.State.CANCELLED)
    return None


def begin(turn: Turn, check: suitability.Check) -> None:
    """Claim the destination, if there is one, and set out."""
    if turn.entry.peer:
        try:
            holding.claim(turn, check)
        except Refused:
            if not turn.entry.is_any_peer:
                raise
            # Another request was quicker.
            turn.note(peer=suitability.choose(turn.task, check, cold=turn.entry.cold))
            display.put(turn.node, turn.entry, display.State.PREPARING)
            turn.node.save()
            return
    if turn.entry.reboots_source:
        was_on = turn.node.power_state != states.POWER_OFF
        turn.note(stage=Stage.STOPPING, was_on=was_on, is_touched=True)
    else:
        _ask(turn)


def look_before_stopping(turn: Turn, stop: Action) -> Action | None:
    """Spare the instance a shutdown for a destination that is out of order."""
    theirs = turn.peer()[1]
    if theirs is None or theirs.is_surveyed:
        return stop
    if time.time() - turn.entry.since > CONF.lostwax.contact_timeout:
        return failing("No conductor has seen to the destination: check its conductor group")
    return None


def _ask(turn: Turn) -> None:
    if turn.entry.stage is Stage.ASKING:
        errand.cancel_unheard_of(turn)
    else:
        turn.note(stage=Stage.ASKING)
    entry = turn.entry
    if entry.error:
        turn.note(stage=Stage.ENDING)
        return
    transfer = errand.create(turn)
    turn.note(
        stage=Stage.PREPARING if entry.reboots_source else Stage.RUNNING,
        transfer=transfer.id,
        deployment=transfer.source if entry.cold else transfer.destination,
    )


def _look_at_transfer(turn: Turn) -> Action | None:
    entry = turn.entry
    transfer = errand.look(entry)
    if transfer.state in ("failed", "cancelled"):
        # The destination writes its reason before it cancels.
        if not entry.error and (objection := look_for_objection(turn)):
            return objection
        return ending_in(entry, transfer)
    display.follow(turn, transfer)
    if transfer.is_open:
        reason = errand.trouble(entry, transfer)
        if not (reason or entry.cold) and power.is_seen_off(turn.node):
            reason = f"The node was powered off during the {entry.kind}"
        return failing(reason) if reason else None

    if entry.kind is Kind.RESTORE:
        return reboot.look_at_restored(turn, transfer)
    if entry.kind is not Kind.MIGRATION or entry.dry_run:
        return noting(stage=Stage.ENDING, error=None)
    if entry.cold:
        return noting(stage=Stage.ENDING) if entry.error else _pass_on
    return noting(stage=Stage.SENT)


def ending_in(entry: Entry, transfer: Transfer) -> Action:
    """Return the action that records a transfer's failure or cancellation."""
    cancelled = entry.cancelled if entry.error else transfer.state == "cancelled"
    error = entry.error or transfer.error or "Cancelled in the image service"
    # The machines are compared before the first write. A report that is missing proves nothing.
    is_spared = transfer.state == "failed" and transfer.step == "connecting"
    is_written = entry.is_written and not (is_spared and entry.kind is Kind.RESTORE)
    return noting(stage=Stage.ENDING, error=error, cancelled=cancelled, is_written=is_written)


def _pass_on(turn: Turn) -> None:
    power.switch_off(turn.task)
    errand.discard_deployment(turn.entry)
    turn.note(stage=Stage.SENT)


def _look_at_destination(turn: Turn) -> Action | None:
    """Wait. A disk that was sent cold is the source's again once the destination has given up."""
    entry = turn.entry
    if not entry.cold:
        display.follow(turn, errand.look(entry))
        return None
    theirs = turn.peer()[1]
    if theirs is None or theirs.stage is Stage.RETIRING:
        return noting(stage=Stage.ENDING, error=entry.error or "The destination is gone")
    return None


def look_at_end(turn: Turn, resume: Action) -> Action | None:
    """Give an instance that stays what it had. ``resume`` undoes all but the power-off."""
    entry = turn.entry
    if entry.is_touched:
        return resume
    if entry.needs_power:
        return reboot.power_on
    if turn.peer()[1] and time.time() - entry.since < RELEASE_SECONDS:
        return None
    return _end


def _end(turn: Turn) -> None:
    errand.discard_deployment(turn.entry)
    holding.end_service(turn.task)


def step_aside(turn: Turn) -> None:
    """Show that the instance has moved, and take the destination's MAC addresses for its."""
    node, entry = turn.node, turn.entry
    if display.shown(node, entry).get("state") != display.State.DONE:
        display.conclude(node, entry)
        node.save()
    power.switch_off(turn.task)
    # Before the agent that cleans the node can speak with the instance's address.
    nics.take_peers_addresses(node, entry)


def _let_go(turn: Turn) -> None:
    step_aside(turn)
    if turn.entry.cold:
        holding.forget_abort(turn.node)
        turn.note(stage=Stage.KEEPING)
    else:
        holding.retire(turn)


def _look_at_copy(turn: Turn) -> Action | None:
    """Until the destination's disk is whole, the only other copy is an image in no backup."""
    if holding.is_aborted(turn):
        # The operator wants the disk. The deployment is the instance's, which runs elsewhere.
        return noting(stage=Stage.ENDING, deployment=None, was_on=False)
    node = turn.peer()[0]
    if node and not record.has_deployment(node, str(turn.entry.deployment)):
        return holding.retire
    # A deployment that the service has revoked or lost is the very case for this disk.
    made = errand.deployment(turn.entry)
    return holding.retire if made and made.completed else None
