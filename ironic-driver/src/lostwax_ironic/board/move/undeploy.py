"""Undeploy an instance in mid-move, when its volume may be in the pool or at the destination."""

import tenacity
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import journal
from lostwax_ironic.board import server
from lostwax_ironic.board.errors import BaseConflict
from lostwax_ironic.conf import CONF
from lostwax_ironic.journal import Stage
from lostwax_ironic.transfer import display, holding, source


def make_way(task: TaskManager) -> None:
    """End the move. The journal stays open, so the undeploy is repeated until it has worked."""
    node, entry = task.node, journal.read(task.node)
    if entry is None or entry.stage is Stage.RETIRING:
        return
    holding.check_undeployable(entry)
    entry = journal.amended(entry, stage=Stage.RETIRING, error=source.UNDEPLOYED, cancelled=True)
    display.conclude(node, entry)
    journal.put(node, entry)
    holding.drop_service_step(task)
    node.save()


def recall(node: Node, volume_id: str) -> None:
    """Attach the volume again, if it still exists, as soon as the destination has let go of it."""
    waiting = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(BaseConflict),
        stop=tenacity.stop_after_delay(source.RELEASE_SECONDS),
        wait=tenacity.wait_fixed(CONF.lostwax.poll_interval),
        reraise=True,
    )
    waiting(_attach, server.Slot(node), volume_id)


def _attach(slot: server.Slot, volume_id: str) -> None:
    volume = slot.volume(volume_id)
    if volume and not volume.is_erasing:
        slot.attach(volume_id)
