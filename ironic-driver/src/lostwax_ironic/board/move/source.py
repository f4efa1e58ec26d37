"""The part of the slot that has the instance."""

import time

from ironic.common import states

from lostwax_ironic import power
from lostwax_ironic.board import server
from lostwax_ironic.board.move import admission, undeploy
from lostwax_ironic.conf import CONF
from lostwax_ironic.journal import Stage
from lostwax_ironic.transfer import display, holding, reboot, source
from lostwax_ironic.transfer.turn import Action, Turn, failing, noting


def look(turn: Turn) -> Action | None:
    """Return what is due."""
    node, entry = turn.node, turn.entry
    if entry.stage in (Stage.SENT, Stage.MOVED) and node.power_state == states.POWER_ON:
        # It has no volume, but still the instance's MAC address.
        return lambda turn: power.switch_off(turn.task)
    if entry.stage is Stage.MOVED:
        return _let_go if turn.peer()[1] is None else None
    if node.provision_state == states.ERROR:
        # An undeploy whose conductor died before it had told the journal.
        return lambda turn: undeploy.make_way(turn.task)
    if entry.stage is Stage.ENDING:
        return source.look_at_end(turn, _resume)
    if not entry.error and (objection := source.look_for_objection(turn)):
        return objection

    match entry.stage:
        case Stage.SENT:
            return _look_at_destination(turn)
        case _ if entry.error:
            return noting(stage=Stage.ENDING)
        case Stage.NEW:
            return lambda turn: source.begin(turn, admission.check_for(entry))
        case _:
            return source.look_before_stopping(turn, _send)


def _send(turn: Turn) -> None:
    reboot.ask_to_shut_down(turn)
    power.switch_off(turn.task)
    server.Slot(turn.node).detach()
    display.put(turn.node, turn.entry, display.State.HANDING_OVER)
    turn.note(stage=Stage.SENT)


def _look_at_destination(turn: Turn) -> Action | None:
    entry, theirs = turn.entry, turn.peer()[1]
    elapsed = time.time() - entry.since
    if entry.error:
        # One that is held up, or has no conductor, may never have attached the volume.
        is_letting_go = theirs and not theirs.retry_at and elapsed < source.RELEASE_SECONDS
        return None if is_letting_go else _take_back
    if theirs is None:
        return failing("The destination is gone")
    if elapsed > CONF.lostwax.contact_timeout:
        return failing(
            f"The destination did not take the volume within {CONF.lostwax.contact_timeout} s "
            "([lostwax]contact_timeout): check its conductor group"
        )
    return None


def _take_back(turn: Turn) -> None:
    """The move has failed only once this has worked. Until then the destination may yet arrive."""
    _resume(turn)
    turn.note(stage=Stage.ENDING)


def _resume(turn: Turn) -> None:
    slot, entry = server.Slot(turn.node), turn.entry
    if slot.facts.volume != entry.volume:
        power.switch_off(turn.task)
        slot.attach(str(entry.volume))
    turn.note(is_touched=False, needs_power=entry.was_on)


def _let_go(turn: Turn) -> None:
    source.step_aside(turn)
    holding.retire(turn)
