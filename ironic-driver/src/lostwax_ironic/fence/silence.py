"""Find the fenced nodes that are on while their hypervisor says nothing, and fail closed.

Only silence that this conductor has watched counts, from one look at which the image service
answered to the next. So an outage of either adds none, and a restart only delays the verdict.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

from ironic.conductor import periodics
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import client, guard, power, record
from lostwax_ironic.conf import CONF
from lostwax_ironic.fence import addresses, closing, rounds
from lostwax_ironic.transfer import journal

LOG = log.getLogger(__name__)

# The image service wakes a hypervisor about every 5 s, and gives one that fails over 15.
HEARD_SECONDS = 20


@dataclass(frozen=True)
class _Count:
    seconds: float = 0
    """Only a word from the hypervisor resets it, or each power cycle would buy a new window."""
    looked_at: float | None = None
    """Set if the service answered at the last look, and the node was on."""


class Watch:
    """Holds the periodic task, and the silence of each deployment."""

    def __init__(self) -> None:
        self._counts: dict[str, _Count] = {}

    @periodics.periodic(spacing=lambda: CONF.lostwax.resident_poll_interval)
    def poll(self, manager: Any, context: Any) -> None:
        """Look once at all of this conductor's fenced nodes, in any state."""
        before, self._counts = self._counts, {}
        nodes = rounds.fenced_nodes(manager)
        running: dict[str, record.Fence] = {}

        def look(task: TaskManager, fence: record.Fence) -> None:
            # A transfer is the operator's, and has the node's power and its own time limits.
            if journal.is_open(task.node):
                return
            if fence.is_closed:
                _tend(task, fence)
            elif self._listen(task, fence, before.get(fence.deployment, _Count())):
                running[task.node.uuid] = fence

        def close(task: TaskManager, fence: record.Fence) -> None:
            if fence == running[task.node.uuid] and _lock(task, fence):
                closing.close(task, fence, self._counts[fence.deployment].seconds)

        rounds.visit(context, nodes, look)
        rounds.visit(context, self._overdue(running, before), close)
        rounds.visit(context, nodes, _follow_addresses)

    def _listen(self, task: TaskManager, fence: record.Fence, last: _Count) -> bool:
        """Bring the count up to date, and tell whether the node is on."""
        self._counts[fence.deployment] = replace(last, looked_at=None)
        # A service that has lost the record raises too: it could hear no hypervisor.
        said = client.connect().deployment(fence.deployment).fence
        now = time.time()
        watched = now - (last.looked_at or now)
        if said and said.was_heard_within(max(HEARD_SECONDS, watched)):
            self._counts[fence.deployment] = _Count(0, now)
        elif power.is_seen_off(task.node):
            return False
        else:
            self._counts[fence.deployment] = _Count(last.seconds + watched, now)
        return True

    def _overdue(self, running: dict[str, record.Fence], before: dict[str, _Count]) -> list[str]:
        counts = {uuid: self._counts[fence.deployment] for uuid, fence in running.items()}
        tenants = {tuple(fence.tenant) for fence in running.values()}
        if len(tenants) > 1 and all(count.seconds for count in counts.values()):
            # No tenant can silence another's, so the fault is the management network's, and
            # this look does not count.
            LOG.warning("No fenced hypervisor of any tenant answers: check the management network")
            for uuid, fence in running.items():
                seconds = before[fence.deployment].seconds
                self._counts[fence.deployment] = replace(counts[uuid], seconds=seconds)
            return []
        limit = CONF.lostwax.fence_silence_timeout
        return [uuid for uuid, count in counts.items() if 0 < limit <= count.seconds]


def _lock(task: TaskManager, seen: record.Fence) -> bool:
    """Lock the node, with its own interfaces, and tell whether its fence is still the same."""
    task.upgrade_lock()
    if record.fence(task.node) != seen or not record.is_fenced(task.node):
        return False
    guard.restore(task.node)
    task.load_driver()
    return not journal.is_open(task.node)


def _tend(task: TaskManager, fence: record.Fence) -> None:
    """See to a closed node. Ironic does not watch its power, and a timer could switch it on."""
    is_at_rest = task.node.maintenance and fence.is_unbound and power.is_seen_off(task.node)
    if is_at_rest or not _lock(task, fence):
        return
    if task.node.maintenance:
        closing.enforce(task)
    else:
        closing.reopen(task, fence)


def _follow_addresses(task: TaskManager, fence: record.Fence) -> None:
    """Take up VIFs that have come or gone, and the operator's changes."""
    if journal.is_open(task.node):
        return
    if guard.is_changed(task.node) and not _lock(task, fence):
        return
    task.load_driver()
    hosts = addresses.survey(task)
    if hosts != fence.hosts and _lock(task, fence):
        record.set_fence(task.node, replace(fence, hosts=hosts))
