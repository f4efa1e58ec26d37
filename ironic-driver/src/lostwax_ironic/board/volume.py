"""The life of a node's volume, which is whichever one its slot has.

The base attaches a volume as it makes it, so one whose making went unanswered is found there.
Deleting detaches it, so from then on its id is on the node's record until it is gone.
"""

import tenacity
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_log import log
from oslo_utils import units

from lostwax_ironic import fields, power, record
from lostwax_ironic.board import server
from lostwax_ironic.board.errors import BaseUnreachable, EraseTimeout
from lostwax_ironic.conf import CONF

LOG = log.getLogger(__name__)

_MAX_GIB = 1 << 20


def wanted_gib(node: Node) -> int:
    """Return ``properties/local_gb``. Zero leaves the size to the slot."""
    given = node.properties.get("local_gb") or 0
    return fields.whole_number("properties/local_gb", given, 0, _MAX_GIB)


def size(node: Node, facts: server.Facts) -> int:
    """Return the size of the node's next volume."""
    gib, default = wanted_gib(node), facts.default_volume_bytes
    # Enrolment had to round the slot's own size down.
    if gib in (0, default // units.Gi):
        return default - default % server.SECTOR_BYTES
    return int(gib * units.Gi)


def delete(task: TaskManager) -> None:
    """Take the volume from the node, with the firmware's variables. Erasing it may take longer."""
    node = task.node
    slot = server.Slot(node)
    if attached := slot.facts.volume:
        power.switch_off(task)
        record.set_erasing(node, sorted({*record.erasing(node), attached}))
        slot.delete_volume(attached)
        LOG.info("Deleted volume %s of node %s", attached, node.uuid)


def erase(task: TaskManager) -> None:
    """Do that, and return when nothing is left of any volume that the node has had."""
    delete(task)
    node, seconds = task.node, CONF.lostwax.erase_timeout
    if not record.erasing(node):
        return
    waiting = tenacity.Retrying(
        # A base that restarts goes on erasing.
        retry=tenacity.retry_if_result(bool) | tenacity.retry_if_exception_type(BaseUnreachable),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_exponential(multiplier=0.1, max=CONF.lostwax.poll_interval),
        retry_error_callback=lambda last: last.outcome and last.outcome.result(),
    )
    if left := waiting(_remaining, node):
        raise EraseTimeout(volume=left[0], seconds=seconds)
    record.set_erasing(node, [])


def _remaining(node: Node) -> list[str]:
    slot = server.Slot(node)
    found = filter(None, map(slot.volume, record.erasing(node)))
    # One that is not being erased has outlived a failed request, and is someone else's by now.
    return [volume.id for volume in found if volume.is_erasing]
