"""Watch a cluster's members, and give their nodes back."""

from collections.abc import Collection, Iterator

from osc_lib.exceptions import CommandError

from lostwax_client.cluster.calls import Calls
from lostwax_client.cluster_records import Cluster, Member
from lostwax_client.patience import Patience

# `service wait` could be left too, but its step may be flashing firmware.
_UNDEPLOYABLE = (
    *("active", "wait call-back", "deploy failed", "error", "service failed"),
    *("rescue", "rescue wait", "rescue failed", "unrescue failed"),
)
_HELD = ("deploy hold", "service hold")
_CLEANING = ("deleting", "cleaning", "clean wait")


class TimedOut(Exception):
    """``--timeout`` has run out. The text says what was awaited."""


class Roster:
    """One command's view of a cluster."""

    def __init__(self, cloud: Calls, waits: Patience, name: str) -> None:
        self.cloud, self.waits, self.name = cloud, waits, name

    def _turns(self, awaited: str) -> Iterator[None]:
        yield
        self.waits.say(f"{self.name}: waiting for {awaited}")
        while self.waits.pause():
            yield
        raise TimedOut(awaited)

    def looks(self, awaited: str) -> Iterator[Cluster | None]:
        """Yield the cluster again and again, but never while a member is in a transfer."""
        for _ in self._turns(awaited):
            cluster = self.cloud.clusters().get(self.name)
            if not (cluster and any(each.is_moving for each in cluster.members)):
                yield cluster

    def settled(self) -> Cluster | None:
        """Return the next such look."""
        return next(self.looks("a member's transfer to end"))

    def release(self, uuids: Collection[str]) -> None:
        """Undeploy these members from any state, and free their nodes."""
        asked: set[str] = set()
        for cluster in self.looks("nodes to be freed") if uuids else ():
            left = [each for each in cluster.members if each.uuid in uuids] if cluster else []
            if not left:
                return
            # Rank 0 has the cluster's size, and so goes last.
            for member in [each for each in left if each.rank] or left:
                self._nudge(member, asked)

    def _nudge(self, member: Member, asked: set[str]) -> None:
        node = member.node
        if node is None or node.state == "available":
            if node:
                self.cloud.change(node, {"instance_info": {}})
            self.cloud.deallocate(member)
        elif node.state == "error" and member.uuid in asked:
            raise CommandError(f"{node.name} could not be undeployed: {node.last_error}")
        elif node.state in (*_UNDEPLOYABLE, *_HELD):
            try:
                self.cloud.provision(node, "abort" if node.state in _HELD else "deleted")
            except CommandError:
                # It counts unless the state has moved on since it was read.
                if self.cloud.node(node.uuid).state == node.state:
                    raise
            asked.add(member.uuid)

    def await_cleaning(self, members: Collection[Member]) -> None:
        """Wait until the nodes that these have had can take other instances."""
        uuids = {each.node.uuid for each in members if each.node}
        for _ in self._turns("nodes to be cleaned") if uuids else ():
            nodes = self.cloud.all_nodes()
            if not any(each.uuid in uuids and each.state in _CLEANING for each in nodes):
                return
