"""What the driver remembers about a node, in its ``driver_internal_info``.

Nothing here is secret: neither the key nor the URL of the boot media is ever stored.
"""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from ironic.objects.node import Node

_PHASE = "lostwax_phase"
_DEPLOYMENT = "lostwax_deployment"
_IMAGE = "lostwax_image"
_WAIT = "lostwax_wait"
_RETRY_AT = "lostwax_retry_at"
_POLICY = "lostwax_policy"
_PROBLEM = "lostwax_problem"
_LEAVING_UNTIL = "lostwax_leaving_until"


class Phase(StrEnum):
    """What the driver still owes a node."""

    COPYING = "copying"
    """The node depends on its boot media."""
    COMPLETE = "complete"
    """The node boots from its disk, and the hypervisor was told to leave."""
    REVOKING = "revoking"
    """The deployment is over, but the image service has not heard of it yet."""
    REVOKED = "revoked"
    """No key of this node works."""


@dataclass(frozen=True)
class Wait:
    """A deploy step's wait, in Unix time so that it outlives a conductor."""

    since: float
    outage_since: float | None = None


def phase(info: Mapping[str, Any]) -> Phase | None:
    """Return the phase in a ``driver_internal_info``, which periodic tasks see before the node."""
    value = info.get(_PHASE)
    return Phase(value) if value else None


def is_copying(node: Node) -> bool:
    """Tell whether the node cannot boot without its media."""
    return phase(node.driver_internal_info) is Phase.COPYING


def is_leaving(info: Mapping[str, Any]) -> bool:
    """Tell from a ``driver_internal_info`` whether a released hypervisor may still be at work."""
    return phase(info) is Phase.COMPLETE and time.time() < float(info.get(_LEAVING_UNTIL, 0))


def policy(node: Node) -> dict[str, bool | int | None]:
    """Return the settings that the image service was last sent."""
    return dict(node.driver_internal_info.get(_POLICY, {}))


def problem(node: Node) -> str | None:
    """Return the problem that the operator has been told of, if it has lasted."""
    text: str | None = node.driver_internal_info.get(_PROBLEM)
    return text


def deployment(node: Node) -> str:
    """Return the id of the node's latest deployment."""
    return str(node.driver_internal_info[_DEPLOYMENT])


def image(node: Node) -> str:
    """Return the name that the node's image has in the image service."""
    return str(node.driver_internal_info[_IMAGE])


def wait(node: Node) -> Wait | None:
    """Return the node's current wait, if any."""
    fields = node.driver_internal_info.get(_WAIT)
    return Wait(**fields) if fields else None


def is_paused(node: Node) -> bool:
    """Tell whether a failed attempt is too recent for the next."""
    return time.time() < float(node.driver_internal_info.get(_RETRY_AT, 0))


def pause(node: Node, seconds: float) -> None:
    """Put off the next attempt."""
    _save(node, {_RETRY_AT: time.time() + seconds})


def set_phase(node: Node, value: Phase) -> None:
    """Enter a phase, which ends any wait or pause."""
    _save(node, {_PHASE: value.value, _WAIT: None, _RETRY_AT: None})


def set_deployment(node: Node, value: str) -> None:
    """Remember the id of a new deployment."""
    _save(node, {_DEPLOYMENT: value})


def set_complete(node: Node, leaving_seconds: float) -> None:
    """Enter the last phase, in which the hypervisor has this long to leave."""
    node.set_driver_internal_info(_LEAVING_UNTIL, time.time() + leaving_seconds)
    set_phase(node, Phase.COMPLETE)


def set_policy(node: Node, value: Mapping[str, int | None]) -> None:
    """Remember the settings that the image service has taken."""
    _save(node, {_POLICY: dict(value)})


def set_problem(node: Node, value: str | None) -> None:
    """Remember what the operator has been told."""
    _save(node, {_PROBLEM: value})


def set_image(node: Node, value: str) -> None:
    """Remember the name of the image to deploy."""
    _save(node, {_IMAGE: value})


def set_wait(node: Node, value: Wait) -> None:
    """Replace the node's wait."""
    _save(node, {_WAIT: asdict(value)})


def start_wait(node: Node) -> None:
    """Start a wait now."""
    set_wait(node, Wait(since=time.time()))


def forget(node: Node) -> None:
    """Drop everything but a revocation that is still owed."""
    changes = dict.fromkeys((_DEPLOYMENT, _IMAGE, _WAIT, _POLICY, _PROBLEM, _LEAVING_UNTIL))
    if phase(node.driver_internal_info) is not Phase.REVOKING:
        changes[_PHASE] = None
    _save(node, changes)


def _save(node: Node, changes: Mapping[str, object]) -> None:
    for name, value in changes.items():
        if value is None:
            node.del_driver_internal_info(name)
        else:
            node.set_driver_internal_info(name, value)
    node.save()
