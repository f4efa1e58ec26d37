"""The part of the slot that the instance moves to."""

from ironic.common import states
from ironic.conductor import utils as manager_utils

from lostwax_ironic import power, progress, status
from lostwax_ironic.board import server
from lostwax_ironic.board.move import admission
from lostwax_ironic.journal import Stage
from lostwax_ironic.transfer import destination, display, holding, nics, ownership, tenant_network
from lostwax_ironic.transfer.turn import Action, Turn, noting


def look(turn: Turn) -> Action | None:
    """Return what is due."""
    entry = turn.entry
    if entry.stage is Stage.MOVED:
        return _complete
    if entry.stage is Stage.ENDING:
        return _release
    if turn.node.provision_state == states.ERROR:
        return noting(stage=Stage.ENDING, error="The destination was undeployed", cancelled=True)
    node, theirs = turn.peer()
    if entry.stage is Stage.ARRIVED:
        if node and (theirs is None or theirs.stage is Stage.RETIRING):
            return noting(stage=Stage.ENDING, error=destination.UNDEPLOYED, cancelled=True)
        return ownership.take
    if not entry.error and (objection := destination.look_for_objection(turn, node, theirs)):
        return objection

    match entry.stage:
        case Stage.STARTING:
            return _settle if entry.error else _start
        case _ if entry.error:
            return noting(stage=Stage.ENDING)
        case Stage.PREPARING:
            return _prepare
        case _ if not entry.is_surveyed:
            return lambda turn: turn.note(nics=admission.survey(turn.task, entry))
        case _:
            is_sent = theirs and theirs.stage is Stage.SENT
            return noting(stage=Stage.PREPARING, is_touched=True) if is_sent else None


def _prepare(turn: Turn) -> None:
    task, node, entry = turn.task, turn.node, turn.entry
    node.conductor_affinity = turn.manager.conductor.id
    power.switch_off(task)
    nics.take_peers_addresses(node, entry)
    tenant_network.prepare(task, entry)
    # Last, since the source cannot have it back without this base from here on.
    server.Slot(node).attach(str(entry.volume))
    display.put(node, entry, display.State.HANDING_OVER)
    turn.note(stage=Stage.STARTING)


def _start(turn: Turn) -> None:
    manager_utils.node_power_action(turn.task, states.POWER_ON)
    turn.note(stage=Stage.ARRIVED)


def _settle(turn: Turn) -> None:
    """A power-on may have lost only its answer, and an instance that runs keeps its power."""
    if server.Slot(turn.node).facts.is_on:
        turn.node.power_state = states.POWER_ON
        turn.note(stage=Stage.ARRIVED, error=None, cancelled=False)
    else:
        turn.note(stage=Stage.ENDING)


def _complete(turn: Turn) -> None:
    ownership.receive(turn)
    # The deployment ends with the source, so only a status that is final comes along.
    origin = turn.peer()[0]
    shown = progress.current(origin) if origin else None
    if shown and shown.state is status.State.DONE:
        turn.node.properties = {**turn.node.properties, progress.PROPERTY: shown.to_json()}
    holding.activate(turn)


def _release(turn: Turn) -> None:
    """Detaching wipes the slot, so it needs no cleaning."""
    task, node, entry = turn.task, turn.node, turn.entry
    if entry.is_touched:
        power.switch_off(task)
        slot = server.Slot(node)
        if slot.facts.volume == entry.volume:
            slot.detach()
        nics.restore_addresses(node, entry)
        tenant_network.withdraw(task)
    holding.give_back(turn)
