"""One instance's way from node to node, as Ironic shows it.

Where the instance is follows from the two nodes alone, so a restarted service can take a move up
with nothing but Nova's record of the migration.
"""

import logging
import random
from dataclasses import dataclass
from enum import Enum, auto

from lostwax_nova.nodes import COLD, TARGET, IronicError, Node, Nodes, NoSuchNode, Transfer

LOG = logging.getLogger(__name__)

_AT_WORK = ("servicing", "service wait", "deploying", "wait call-back")


class Unfit(Exception):
    """The instance cannot migrate, or not to the node that was chosen."""


class End(Enum):
    MOVED = auto()
    CANCELLED = auto()
    FAILED = auto()
    LOST = auto()
    """Neither node has the instance."""


@dataclass(frozen=True)
class Outcome:
    end: End
    cause: str | None = None


@dataclass(frozen=True)
class Wish:
    """What an admin has asked for that Nova's API has no words for."""

    target: str | None = None
    """A node's UUID."""
    cold: bool = False
    choices: tuple[str, ...] = ()
    """Without a target, the only nodes that would do. Placement knows nothing of pools."""
    resource_class: str | None = None
    """What to claim in place of the flavor's, since a board and a VM differ in that."""


def check(nodes: Nodes, source_uuid: str, request_id: str | None = None) -> Wish:
    """Refuse an instance that cannot migrate. `request_id` is the request's global one."""
    source = nodes.get(source_uuid)
    # Whatever becomes of this request, the marks must not steer a later one.
    nodes.clear_marks(source)
    # A command that was killed may have left its mark, and nobody else has agreed to a reboot.
    cold = request_id is not None and source.marks.get(COLD) == request_id
    if source.is_board and not cold:
        raise Unfit(
            f"{source.label} is a board, which runs no hypervisor and cannot migrate live. Have "
            "`openstack lostwax migrate --cold` reboot it."
        )
    # The driver takes a while to show the status of an instance that has just arrived.
    if not cold and (source.status or source.transfer.instance_uuid != source.instance):
        _check_resident(source)
    if source.state != "active":
        raise Unfit(f"{source.label} is `{source.state}` in Ironic. Try again once it is `active`.")
    if not (name := source.marks.get(TARGET)):
        return _like_board(nodes, source) if source.is_board else Wish(cold=cold)
    try:
        target = nodes.get(name)
    except NoSuchNode:
        raise Unfit(f"driver_info/{TARGET} named {name}, which is no node.") from None
    if target.state != "available":
        raise Unfit(f"the chosen node {target.label} is `{target.state}`, and not `available`.")
    if target.is_board != source.is_board:
        raise Unfit(
            f"of {source.label} and {target.label} only one is a board, and no instance moves "
            "between a board's volume and a server's disk."
        )
    return Wish(
        target.uuid, cold, resource_class=target.resource_class if target.is_board else None
    )


def _like_board(nodes: Nodes, source: Node) -> Wish:
    free = [each for each in nodes.free_boards(source.resource_class) if each.pool == source.pool]
    if not free:
        raise Unfit(
            f"no available node has the resource class and the pool of {source.label}. Provide "
            "one, or name a node with --to."
        )
    # Requests that come together should not all want the same node.
    random.shuffle(free)
    # The source's own base first, since the others may not reach the volume's storage.
    free.sort(key=lambda each: each.bmc != source.bmc)
    return Wish(
        cold=True, choices=tuple(each.uuid for each in free), resource_class=source.resource_class
    )


def _check_resident(source: Node) -> None:
    if source.status.get("policy") != "resident":
        raise Unfit(
            f"the instance on {source.label} does not have the policy `resident`, so no "
            "hypervisor stays to move it. Launch it from a flavor with the trait "
            "CUSTOM_LOSTWAX_POLICY_RESIDENT, or have `openstack lostwax migrate --cold` reboot it."
        )
    if (copy := source.status.get("state")) != "resident":
        raise Unfit(
            f"the disk of {source.label} is not whole yet (its copy is `{copy}`). Try again once "
            "`openstack lostwax status` shows `resident`."
        )


class Move:
    def __init__(self, nodes: Nodes, instance: str, source: str, destination: str) -> None:
        self._nodes = nodes
        self._instance = instance
        self._source = source
        self._destination = destination
        self._earlier_transfer: str | None = None
        self._refusal: str | None = None
        self._is_cancelled = False

    def begin(self, *, cold: bool = False) -> None:
        """A request that fails may still have arrived, so only `look` tells what came of it."""
        try:
            self._earlier_transfer = self._nodes.get(self._source).transfer.id
            self._nodes.migrate(self._source, self._destination, cold=cold)
        except IronicError as error:
            self._refusal = str(error)

    def look(self, cancel: bool = False) -> Outcome | Transfer:
        """Return how the move has ended, or else how far it is. `cancel` asks Ironic to end it."""
        # The instance leaves the source before it shows on the destination. In the other order,
        # both steps could fall between the two looks.
        source = self._node(self._source)
        destination = self._node(self._destination)
        if destination.instance == self._instance:
            return destination.transfer if self._is_busy(destination) else Outcome(End.MOVED)
        if self._is_busy(source):
            if cancel and not self._is_cancelled:
                self._cancel(source)
            return source.transfer if source.transfer.is_moving(self._instance) else Transfer()
        if source.instance == self._instance:
            return self._why_it_stayed(source)
        if destination.transfer.is_moving(self._instance):
            return destination.transfer
        cause = f"neither {source.label} nor {destination.label} has the instance any more"
        return Outcome(End.LOST, cause)

    def _node(self, uuid: str) -> Node:
        try:
            return self._nodes.get(uuid)
        except NoSuchNode:
            return Node(uuid)

    def _is_busy(self, node: Node) -> bool:
        is_at_work = node.instance == self._instance and node.state in _AT_WORK
        return is_at_work or node.transfer.is_moving(self._instance)

    def _cancel(self, source: Node) -> None:
        # Ironic takes the verb in no other state, and it must not hit somebody else's step.
        if source.state == "service wait" and source.transfer.is_moving(self._instance):
            try:
                self._nodes.abort(source.uuid)
                self._is_cancelled = True
            except IronicError as error:
                LOG.warning("The migration from %s goes on for now: %s", source.label, error)

    def _why_it_stayed(self, source: Node) -> Outcome:
        transfer = source.transfer
        is_new = transfer.id != self._earlier_transfer and transfer.instance_uuid == self._instance
        if is_new and transfer.state == "cancelled" and not self._refusal:
            return Outcome(End.CANCELLED)
        cause = self._refusal or (transfer.error if is_new else None) or source.last_error
        return Outcome(End.FAILED, cause or "Ironic did not begin the migration. Ask for it again.")
