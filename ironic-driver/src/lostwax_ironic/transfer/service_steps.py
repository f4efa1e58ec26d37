"""The service steps through which transfers are asked for."""

from collections.abc import Callable, Mapping
from typing import Any

from ironic.common import exception, states
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base
from oslo_log import log
from oslo_utils import uuidutils

from lostwax_ironic import journal, publisher
from lostwax_ironic.errors import Refused, TransferInProgress
from lostwax_ironic.journal import Entry, Kind, Stage
from lostwax_ironic.transfer import admission, display

LOG = log.getLogger(__name__)

_Admit = Callable[[TaskManager, Entry, Mapping[str, Any]], Entry]

_ARGUMENTS = {
    "destination": "UUID of the node to move to. By default, an available one like the source.",
    "cold": "Whether to shut the instance down, and take only its disk.",
    "dry_run": "Whether only to find out if the instance could move.",
    "downtime_ms": "The pause to aim for. By default, [lostwax]downtime_ms.",
    "nova": "Set by Nova's driver, which alone may move Nova's instances.",
    "name": "The name of the checkpoint or image.",
}


def _step(*arguments: str) -> Any:
    described = {
        name: {"description": _ARGUMENTS[name], "required": name == "name"} for name in arguments
    }
    return base.service_step(argsinfo=described, requires_ramdisk=False)


class TransferSteps:
    """The steps, for the deploy interface to inherit."""

    _admit = staticmethod(admission.admit)

    @_step("destination", "cold", "dry_run", "downtime_ms", "nova")
    def lostwax_migrate(self, task: TaskManager, **args: Any) -> str:
        """Move the instance to another node."""
        return _open(task, Kind.MIGRATION, args, self._admit)

    @_step("name", "downtime_ms")
    def lostwax_checkpoint(self, task: TaskManager, **args: Any) -> str:
        """Save the instance's memory, devices and disk in the image service."""
        return _open(task, Kind.CHECKPOINT, args, self._admit)

    @_step("name", "cold")
    def lostwax_snapshot(self, task: TaskManager, **args: Any) -> str:
        """Make an image of the instance's disk."""
        return _open(task, Kind.SNAPSHOT, args, self._admit)

    @_step("name")
    def lostwax_restore(self, task: TaskManager, **args: Any) -> str:
        """Replace the instance with a checkpoint."""
        return _open(task, Kind.RESTORE, args, self._admit)


def _open(task: TaskManager, kind: Kind, args: Mapping[str, Any], admit: _Admit) -> str:
    """Write the journal. A refusal goes there too: a step that raises means maintenance."""
    node = task.node
    if journal.is_open(node):
        raise TransferInProgress(action="start another")
    if not journal.is_requested(node):
        raise Refused(problem="A transfer must be the only service step", cure="ask for it alone")
    entry = Entry(
        uuidutils.generate_uuid(),
        kind,
        instance_uuid=node.instance_uuid,
        allocation_id=node.allocation_id,
    )
    try:
        entry = admit(task, entry, args)
    except Exception as error:
        if not isinstance(error, exception.IronicException):
            LOG.exception("Cannot check the %s of node %s", kind, node.uuid)
        entry = journal.amended(entry, stage=Stage.ENDING, error=publisher.mask(str(error)))
    journal.put(node, entry)
    display.put(node, entry, display.State.PREPARING)
    node.save()
    return str(states.SERVICEWAIT)
