"""Bring a cluster to a size, from whatever state an earlier command has left it in."""

import time
import uuid
from collections.abc import Callable

from osc_lib.exceptions import CommandError

from lostwax_client.checked import printable
from lostwax_client.cluster.recruits import COPY, Recruit
from lostwax_client.cluster.roster import Roster
from lostwax_client.cluster_records import Cluster, Member

# The nodes that fit were locked or went to others, or the conductor could not save its choice.
_RIVALRIES = ("could not reserve any", "filtered out", "database is locked")
# Far longer than a conductor takes that is still at work on an allocation.
_ALLOCATION_SECONDS = 20


class Resize:
    """Adds or removes the highest ranks, and replaces members that are lost."""

    def __init__(self, roster: Roster, cluster: Cluster, size: int, user_data: str | None) -> None:
        self._roster, self._cloud = roster, roster.cloud
        self._before, self._blueprint = cluster, cluster.blueprint
        self._size, self._committed = size, min(size, cluster.size)
        self._user_data = user_data
        staying = [each for each in cluster.members if self._stays(each)]
        self._uuids = {each.rank: each.uuid for each in staying}
        self._old = {each.uuid for each in staying if each.rank < cluster.size and each.is_up}

    def _stays(self, member: Member) -> bool:
        if member.rank >= self._size or member.is_lost:
            return False
        # Else it has another change's list of hosts.
        is_current = member.record.get("size") == self._size or member.state == "available"
        return is_current or member.rank < self._before.size

    @property
    def adds_members(self) -> bool:
        """Tell whether any may have to be deployed."""
        return len(self._old) < self._size

    @property
    def added(self) -> set[str]:
        """Return the members that a failure must take away again. Nobody has data in them."""
        return set(self._uuids.values()) - self._old

    def run(self) -> None:
        """Commit the size once all members run inside their fence."""
        if self._size < self._before.size and 0 in self._uuids:
            self._cloud.commit(self._uuids[0], self._size)
        leaving = [each for each in self._before.members if not self._stays(each)]
        self._roster.release({each.uuid for each in leaving})
        # One of those nodes may be the only one that fits.
        self._roster.await_cleaning([each for each in leaving if each.rank < self._size])

        self._start(self._claim())
        booted = self._await("the members to boot", lambda now: all(m.is_up for m in now.members))
        for member in booted.members:
            if member.node and member.node.instance_info.get(COPY) is False:
                self._cloud.change(member.node, {f"instance_info/{COPY}": None})
        self._await("the fence to follow", lambda now: not now.lagging())
        # Cut off, the write might land all the same, and members that it counts would be undone.
        self._old |= self.added
        self._cloud.commit(self._uuids[0], self._size)

    def _ours(self, cluster: Cluster | None) -> list[Member]:
        members = cluster.members if cluster else []
        return [each for each in members if self._uuids.get(each.rank) == each.uuid]

    def _claim(self) -> list[Member]:
        """Return all members, once each has a node."""
        asked_at: dict[int, float] = {}
        looks = self._roster.looks("Ironic to allocate nodes")
        while True:
            for rank in range(self._size):
                if rank not in self._uuids:
                    self._uuids[rank], asked_at[rank] = str(uuid.uuid4()), time.monotonic()
                    self._cloud.allocate(self._uuids[rank], self._blueprint, rank, self._committed)
            members = self._ours(next(looks))
            waiting = [each for each in members if not each.node]
            if not waiting:
                return members
            for member in waiting:
                error = printable(member.allocation["last_error"] or "")
                if error and not any(each in error for each in _RIVALRIES):
                    name = self._blueprint.host_name(member.rank)
                    raise CommandError(f"Ironic found no node for {name}: {error}")
                if error or time.monotonic() - asked_at.get(member.rank, 0) > _ALLOCATION_SECONDS:
                    self._cloud.deallocate(member)
                    del self._uuids[member.rank]

    def _start(self, members: list[Member]) -> None:
        """Deploy those that are not deployed yet. None starts unless all have an address."""
        cloud = self._cloud
        self._check(members)
        recruits = [
            Recruit.of(self._blueprint, each, each.node, cloud.ports(each.node))
            for each in members
            if each.node and each.state == "available"
        ]
        addresses = [each.address for each in members]
        for recruit in recruits:
            addresses[recruit.member.rank] = str(recruit.address)
        for recruit in recruits:
            node = recruit.node
            cloud.change(node, {"instance_info": recruit.instance_info(self._size)})
            if COPY in cloud.objection(node):  # The operator has fixed it.
                cloud.change(node, {f"instance_info/{COPY}": None})
            drive = recruit.config_drive(addresses, self._user_data)
            cloud.provision(node, "active", configdrive=drive)

    def _await(self, awaited: str, is_done: Callable[[Cluster], bool]) -> Cluster:
        looks = self._roster.looks(awaited)
        while True:
            cluster = next(looks)
            self._check(self._ours(cluster))
            if cluster and is_done(cluster):
                return cluster

    def _check(self, members: list[Member]) -> None:
        if len(members) < self._size:
            raise CommandError("Somebody has taken a member away meanwhile.")
        for member in members:
            node = member.node
            # The conductor may write last_error only as it unlocks the node.
            if node is None or ((member.is_lost or node.has_failed) and not node.is_locked):
                name = self._blueprint.host_name(member.rank)
                cause = node and f"{node.name} is {node.state}. {node.last_error or ''}".rstrip()
                raise CommandError(f"{name} has failed: {cause or 'it has no node.'}")
