"""Find the fenced nodes that are on while their hypervisor says nothing, and fail closed.

Only silence that this conductor has watched counts, from one look at which the image service
answered to the next. So an outage of either adds none, and a restart only delays the verdict.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

from ironic.common import exception, states
from ironic.conductor import periodics
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import client, guard, journal, power, record
from lostwax_ironic.conf import CONF
from lostwax_ironic.fence import addresses, closing, rounds
from lostwax_ironic.record_types import Fence

LOG = log.getLogger(__name__)

# The image service wakes a hypervisor about every 5 s, and gives one that fails over 15.
HEARD_SECONDS = 20
# An adoption records the fence of a node that runs, before its deployment, and may fail between.
_ADOPTION = (states.ADOPTING, states.ADOPTFAIL, states.MANAGEABLE)


@dataclass(frozen=True)
class _Count:
    seconds: float = 0
    """Only a word from the hypervisor resets it, or each power cycle would buy a new window."""
    looked_at: float | None = None
    """Set if the service answered at the last look, and the node was on."""

    @property
    def is_overdue(self) -> bool:
        return 0 < int(CONF.lostwax.fence_silence_timeout) <= self.seconds


class Watch:
    """Holds the periodic task, and the silence of each deployment."""

    def __init__(self) -> None:
        self._counts: dict[str, _Count] = {}

    @periodics.periodic(spacing=lambda: CONF.lostwax.resident_poll_interval)
    def poll(self, manager: Any, context: Any) -> None:
        """Look once at all of this conductor's fenced nodes, in any state."""
        before, self._counts = self._counts, {}
        nodes = rounds.fenced_nodes(manager)
        running: dict[str, Fence] = {}

        def look(task: TaskManager, fence: Fence) -> None:
            # A transfer is the operator's, and has the node's power and its own time limits.
            if journal.is_open(task.node):
                return
            if fence.is_closed:
                _tend(task, fence)
            elif self._listen(task, fence, before.get(fence.deployment, _Count())):
                running[task.node.uuid] = fence

        def close(task: TaskManager, fence: Fence) -> None:
            if fence == running[task.node.uuid] and _lock_or_force_off(task, fence):
                closing.close(task, fence, self._counts[fence.deployment].seconds)

        rounds.visit(context, nodes, look)
        rounds.visit(context, self._overdue(running, before), close)
        rounds.visit(context, nodes, _follow_addresses)
        lapsed = rounds.fenced_nodes(manager, record.lapsed_fence)
        rounds.visit(context, lapsed, _keep_off, record.lapsed_fence)

    def _listen(self, task: TaskManager, fence: Fence, last: _Count) -> bool:
        """Bring the count up to date, and tell whether the node is on, or has yet to be closed."""
        self._counts[fence.deployment] = replace(last, looked_at=None)
        # A service that has lost the record raises too: it could hear no hypervisor.
        said = client.connect().deployment(fence.deployment).fence
        now = time.time()
        watched = now - (last.looked_at or now)
        if said and said.was_heard_within(max(HEARD_SECONDS, watched)):
            self._counts[fence.deployment] = _Count(0, now)
        elif not last.is_overdue and power.is_seen_off(task.node):
            return False
        else:
            self._counts[fence.deployment] = _Count(last.seconds + watched, now)
        return True

    def _overdue(self, running: dict[str, Fence], before: dict[str, _Count]) -> list[str]:
        counts = {uuid: self._counts[fence.deployment] for uuid, fence in running.items()}
        # The owner and the lessee. The rest is the tenant's own word.
        tenants = {tuple(fence.tenant[:2]) for fence in running.values()}
        if len(tenants) > 1 and all(count.seconds for count in counts.values()):
            # No tenant can silence another's, so the fault is the management network's, and
            # this look does not count.
            LOG.warning("No fenced hypervisor of any tenant answers: check the management network")
            for uuid, fence in running.items():
                seconds = before[fence.deployment].seconds
                self._counts[fence.deployment] = replace(counts[uuid], seconds=seconds)
            return []
        return [uuid for uuid, count in counts.items() if count.is_overdue]


def _lock(task: TaskManager, seen: Fence) -> bool:
    """Lock the node, with its own interfaces, and tell whether its fence is still the same."""
    task.upgrade_lock()
    if record.fence(task.node) != seen or not record.is_fenced(task.node):
        return False
    guard.restore(task.node)
    task.load_driver()
    return not journal.is_open(task.node)


def _lock_or_force_off(task: TaskManager, seen: Fence) -> bool:
    """A tenant can hold the lock for ever, as by a soft power-off that its OS ignores."""
    try:
        return _lock(task, seen)
    except exception.NodeLocked:
        LOG.warning("Node %s must be off but is locked, so its BMC is asked", task.node.uuid)
        power.force_off(task.node)
        return False


def _keep_off(task: TaskManager, _: Fence) -> None:
    """See to a node whose deployment has ended, and which a timer could switch on."""
    node = task.node
    if node.provision_state in _ADOPTION or journal.is_open(node) or power.is_seen_off(node):
        return
    # A rebuild may have started it meanwhile.
    node.refresh()
    if record.lapsed_fence(node.driver_internal_info) and not journal.is_open(node):
        LOG.warning("Switching node %s off, since its disk would run unfenced", node.uuid)
        power.force_off(node)


def _tend(task: TaskManager, fence: Fence) -> None:
    """See to a closed node. Ironic does not watch its power, and a timer could switch it on."""
    is_at_rest = task.node.maintenance and fence.is_unbound and power.is_seen_off(task.node)
    if is_at_rest or not _lock_or_force_off(task, fence):
        return
    if task.node.maintenance:
        closing.enforce(task)
    else:
        closing.reopen(task, fence)


def _follow_addresses(task: TaskManager, fence: Fence) -> None:
    """Take up VIFs that have come or gone, and the operator's changes."""
    if journal.is_open(task.node):
        return
    if guard.is_changed(task.node) and not _lock(task, fence):
        return
    task.load_driver()
    hosts = addresses.survey(task)
    if hosts != fence.hosts and _lock(task, fence):
        record.set_fence(task.node, replace(fence, hosts=hosts))
