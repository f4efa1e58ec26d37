"""One conductor's turn at one node of a transfer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ironic.common import exception
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import journal, publisher
from lostwax_ironic.errors import NoTransfer
from lostwax_ironic.journal import Entry


@dataclass(frozen=True)
class Turn:
    """A look needs a shared lock, and returns the ``Action`` that is due. That needs the node."""

    task: TaskManager
    manager: Any

    @property
    def node(self) -> Node:
        """Return the node, which a change of lock reads anew."""
        return self.task.node

    @property
    def entry(self) -> Entry:
        """Return its journal."""
        entry = journal.read(self.node)
        if entry is None:
            raise NoTransfer(node=self.node.uuid)
        return entry

    def note(self, **changes: Any) -> None:
        """Change the journal, and save it with whatever else has changed on the node."""
        journal.put(self.node, journal.amended(self.entry, **changes))
        self.node.save()

    def peer(self) -> tuple[Node | None, Entry | None]:
        """Read the other node, and its journal if that is still of this transfer."""
        if self.entry.peer is None:
            return None, None
        try:
            node = Node.get_by_uuid(self.task.context, self.entry.peer)
        except exception.NodeNotFound:
            return None, None
        entry = journal.read(node)
        return node, entry if entry and entry.id == self.entry.id else None


Action = Callable[[Turn], None]
Look = Callable[[Turn], Action | None]


def noting(**changes: Any) -> Action:
    """Return the action that only changes the journal."""
    return lambda turn: turn.note(**changes)


def failing(reason: object, *, cancelled: bool = False) -> Action:
    """Return the action that turns the transfer back, if it is not too late for that."""
    return noting(error=publisher.mask(str(reason)), cancelled=cancelled)
