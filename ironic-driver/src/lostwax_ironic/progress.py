"""Put a deployment's status on its node, and announce it, without wearing out the database."""

import time
from collections.abc import Callable
from dataclasses import replace

from ironic.common import exception, states
from ironic.conductor import task_manager
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import journal, notifications, policy, record, status, tables
from lostwax_ironic.client import Deployment, Image
from lostwax_ironic.conf import CONF
from lostwax_ironic.status import State, Status

LOG = log.getLogger(__name__)

PROPERTY = "lostwax_status"
# A status that has not changed is written again after this long, to show that it is still true.
RENEWAL_SECONDS = 60
# The same for a resident hypervisor, which is watched for as long as its instance lives.
RESIDENT_RENEWAL_SECONDS = 600
_MISSED_RENEWALS = 3


def show(task: TaskManager, subject: Deployment | Image) -> None:
    """Publish what the image service has just said, if that is due.

    It raises nothing, and a task with a shared lock keeps that: the node is locked only for the
    write. A node that is busy is left to the next call.
    """
    if isinstance(subject, Image):
        _publish(task, lambda _: status.of_import(subject))
    else:
        _publish(
            task, lambda node: status.of_deployment(subject, resident=policy.stays_resident(node))
        )


def fail(task: TaskManager) -> None:
    """Say that the deployment has ended in failure, unless the node is just being undeployed."""
    last = current(task.node)
    if task.node.provision_state == states.DELETING:
        clear(task.node)
    elif last:
        _publish(
            task, lambda _: replace(last, state=State.FAILED, stall=None, bytes_per_second=None)
        )


def restate(task: TaskManager) -> None:
    """Show a locked node's settings anew, also once its deployment is over."""
    if last := current(task.node):
        _publish(task, lambda _: last, is_urgent=True)


def clear(node: Node) -> None:
    """Take the status off a node that is locked."""
    if PROPERTY in node.properties:
        node.properties = {name: v for name, v in node.properties.items() if name != PROPERTY}
        node.save()


def current(node: Node) -> Status | None:
    """Return what the node shows."""
    return Status.from_json(node.properties.get(PROPERTY))


def lags_behind_fence(node: Node, deployment: Deployment) -> bool:
    """Tell whether the node shows other epochs than its deployment's fence has."""
    shown, fence = current(node), deployment.fence
    is_its_own = record.has_deployment(node, deployment.id) and not journal.is_open(node)
    return bool(fence and is_its_own and _epochs(shown) != (fence.epoch, fence.epoch_in_force))


def _epochs(shown: Status | None) -> tuple[object, object]:
    fence = shown.fence if shown and isinstance(shown.fence, dict) else {}
    return fence.get("epoch"), fence.get("epoch_in_force")


def _publish(
    task: TaskManager, describe: Callable[[Node], Status], *, is_urgent: bool = False
) -> None:
    node = task.node
    try:
        earlier = current(node)
        if not (is_urgent or _is_due(earlier, _complete(node, describe(node), earlier))):
            return
        if task.shared:
            with task_manager.acquire(
                task.context, node.uuid, purpose="showing status", retry=False, load_driver=False
            ) as brief:
                node = brief.node
                if _occasion(node) != _occasion(task.node):
                    return
                earlier, latest = _write(node, describe(node))
        else:
            earlier, latest = _write(node, describe(node))
        if latest != earlier:
            notifications.emit(task.context, node, earlier, latest)
    except (exception.NodeLocked, exception.NodeNotFound):
        LOG.debug("Node %s is busy or gone, so its status stays as it is", node.uuid)
    except Exception:
        LOG.exception("Cannot show the status of node %s", node.uuid)


def _write(node: Node, look: Status) -> tuple[Status | None, Status]:
    earlier = current(node)
    latest = _complete(node, look, earlier)
    node.properties = {**node.properties, PROPERTY: latest.to_json()}
    node.save()
    return earlier, latest


def _complete(node: Node, look: Status, earlier: Status | None) -> Status:
    """Add what the image service does not know: the settings' sources, the time and the rate."""
    now = time.time()
    is_final = look.state in (State.DONE, State.FAILED)
    fence = record.fence(node)
    place = {"cluster": fence and fence.cluster, "closed": bool(fence and fence.is_closed)}
    return replace(
        look,
        fence=look.fence and look.fence | place,
        policy=policy.RESIDENT if policy.stays_resident(node) else policy.VANISH,
        settings={
            name: {"value": setting.value, "source": setting.source.value, "fixed": setting.fixed}
            for name, setting in (policy.running(node).settings | tables.settings(node)).items()
        },
        updated_at=now,
        stale_at=None if is_final else now + _MISSED_RENEWALS * _renewal(look),
    ).after(earlier)


def _is_due(earlier: Status | None, latest: Status) -> bool:
    if earlier is None or earlier.state is not latest.state or _epochs(earlier) != _epochs(latest):
        return True
    # Conductors' clocks may differ.
    age = abs(latest.updated_at - earlier.updated_at)
    if latest != earlier:
        return bool(age >= CONF.lostwax.status_interval)
    return latest.stale_at is not None and age >= _renewal(latest)


def _renewal(latest: Status) -> float:
    usual = RESIDENT_RENEWAL_SECONDS if latest.state is State.RESIDENT else RENEWAL_SECONDS
    return float(max(usual, CONF.lostwax.status_interval, CONF.lostwax.poll_interval))


def _occasion(node: Node) -> object:
    """Return what differs if the node has moved on since it was looked at."""
    return node.provision_state, record.deployed_at(node), record.wait(node)
