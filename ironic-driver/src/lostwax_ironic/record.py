"""What the driver remembers about a node, in its ``driver_internal_info``.

Nothing here is secret: neither the key nor the URL of the boot media is ever stored.
"""

import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ironic.objects.node import Node

from lostwax_ironic.record_types import Check, Fence, Link, Phase, Tables, Wait

_PHASE = "lostwax_phase"
_DEPLOYMENT = "lostwax_deployment"
_DEPLOYED_AT = "lostwax_deployed_at"
_INTERFACES = "lostwax_interfaces"
_IMAGE = "lostwax_image"
_WAIT = "lostwax_wait"
_RETRY_AT = "lostwax_retry_at"
_POLICY = "lostwax_policy"
_LINK = "lostwax_link"
_KEY_DEAD = "lostwax_key_dead"
_FAILURE = "lostwax_failure"
_IN_USE = "lostwax_in_use"
_PROBLEM = "lostwax_problem"
_LEAVING_UNTIL = "lostwax_leaving_until"
_CHECK = "lostwax_check"
_HIDDEN = "lostwax_hidden"
_ERASING = "lostwax_erasing"
_FENCE = "lostwax_fence"
_TABLES = "lostwax_tables"


def phase(info: Mapping[str, Any]) -> Phase | None:
    """Return the phase in a ``driver_internal_info``, which periodic tasks see before the node."""
    value = info.get(_PHASE)
    return Phase(value) if value else None


def is_copying(node: Node) -> bool:
    """Tell whether the node cannot boot without its media."""
    return phase(node.driver_internal_info) is Phase.COPYING


def is_resident(node: Node) -> bool:
    """Tell whether the node's disk is whole, and its hypervisor stays."""
    return phase(node.driver_internal_info) is Phase.RESIDENT


def needs_media(node: Node) -> bool:
    """Tell whether a hypervisor needs the node's boot path and its management port."""
    return phase(node.driver_internal_info) in (Phase.COPYING, Phase.RESIDENT)


def is_live(node: Node) -> bool:
    """Tell whether the node has a streamed instance, or is getting one."""
    return needs_media(node) or phase(node.driver_internal_info) is Phase.COMPLETE


def owes_clean_up(node: Node) -> bool:
    """Tell whether the node may be on, or set to boot, for a deployment."""
    return is_live(node) or _IN_USE in node.driver_internal_info


def has_deployment(node: Node, deployment_id: str) -> bool:
    """Tell whether this is the deployment of the node's instance."""
    return is_live(node) and node.driver_internal_info.get(_DEPLOYMENT) == deployment_id


def failure(node: Node) -> str | None:
    """Return why the node's latest deployment failed."""
    cause: str | None = node.driver_internal_info.get(_FAILURE)
    return cause


def is_leaving(info: Mapping[str, Any]) -> bool:
    """Tell from a ``driver_internal_info`` whether a released hypervisor may still be at work."""
    return phase(info) is Phase.COMPLETE and time.time() < float(info.get(_LEAVING_UNTIL, 0))


def has_released_key(node: Node) -> bool:
    """Tell whether the key of a hypervisor that was told to leave may still work."""
    info = node.driver_internal_info
    return phase(info) is Phase.COMPLETE and not info.get(_KEY_DEAD)


def link(node: Node) -> Link | None:
    """Return the state of the node's management port, on a network that Neutron manages."""
    fields = node.driver_internal_info.get(_LINK)
    return Link(**fields) if fields else None


def check(node: Node) -> Check | None:
    """Return the check that runs on the node, or has yet to be cleaned up."""
    fields = node.driver_internal_info.get(_CHECK)
    return Check(**fields) if fields else None


def fence(node: Node) -> Fence | None:
    """Return the fence that the node's instance has, or had until its deployment ended."""
    fields = node.driver_internal_info.get(_FENCE)
    return Fence(**fields) if fields else None


def kept_fence(info: Mapping[str, Any]) -> Fence | None:
    """Return the fence in a ``driver_internal_info``, if the node has boot media that keep it."""
    is_kept = info.get(_FENCE) and phase(info) in (Phase.COPYING, Phase.RESIDENT)
    return Fence(**info[_FENCE]) if is_kept else None


def lapsed_fence(info: Mapping[str, Any]) -> Fence | None:
    """Return the fence in a ``driver_internal_info``, if the disk would now boot without it."""
    return Fence(**info[_FENCE]) if info.get(_FENCE) and not kept_fence(info) else None


def is_fenced(node: Node) -> bool:
    """Tell whether the node has such a fence."""
    return kept_fence(node.driver_internal_info) is not None


def tables(node: Node) -> Tables:
    """Return what the instance has of offloaded tables."""
    return Tables(**node.driver_internal_info.get(_TABLES, {}))


def policy(node: Node) -> dict[str, bool | int | str | None]:
    """Return the settings that the image service was last sent."""
    return dict(node.driver_internal_info.get(_POLICY, {}))


def hidden(node: Node) -> list[str] | None:
    """Return the devices that are hidden from the instance, which keeps them at every boot."""
    devices: list[str] | None = node.driver_internal_info.get(_HIDDEN)
    return devices


def erasing(node: Node) -> list[str]:
    """Return the volumes that a board has had, and that were not yet seen to be gone."""
    return list(node.driver_internal_info.get(_ERASING, []))


def problem(node: Node) -> str | None:
    """Return the problem that the operator has been told of, if it has lasted."""
    text: str | None = node.driver_internal_info.get(_PROBLEM)
    return text


def deployment(node: Node) -> str:
    """Return the id of the node's latest deployment."""
    return str(node.driver_internal_info[_DEPLOYMENT])


def deployed_at(node: Node) -> float | None:
    """Return the Unix time at which the node's latest deployment was created."""
    since: float | None = node.driver_internal_info.get(_DEPLOYED_AT)
    return since


def interfaces(info: Mapping[str, Any]) -> dict[str, str] | None:
    """Return the instance's choice of interfaces at its start, while a hypervisor may run."""
    is_live = phase(info) in (Phase.COPYING, Phase.RESIDENT) or is_leaving(info)
    return info.get(_INTERFACES) if is_live else None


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


def begin(node: Node) -> None:
    """Enter the first phase, from which on the node is owed a clean-up."""
    node.set_driver_internal_info(_IN_USE, value=True)
    set_phase(node, Phase.COPYING)


def owe_clean_up(node: Node) -> None:
    """Have a clean-up repeated until it has worked, whatever the phase."""
    _save(node, {_IN_USE: True})


def set_cleaned_up(node: Node) -> None:
    """Remember that nothing of the deployment is left on the node."""
    _save(node, {_IN_USE: None})


def set_failure(node: Node, cause: str | None) -> None:
    """Remember why the deployment failed."""
    _save(node, {_FAILURE: cause})


def set_property(node: Node, name: str, value: object) -> None:
    """Set one of the node's ``properties``, which users see. None takes it away."""
    if node.properties.get(name) != value:
        others = {key: kept for key, kept in node.properties.items() if key != name}
        node.properties = others if value is None else {**others, name: value}
        node.save()


def set_deployment(node: Node, value: str) -> None:
    """Remember the id of a new deployment."""
    _save(node, {_DEPLOYMENT: value, _DEPLOYED_AT: time.time()})


def set_complete(node: Node, leaving_seconds: float) -> None:
    """Enter the last phase, in which the hypervisor has this long to leave."""
    node.set_driver_internal_info(_LEAVING_UNTIL, time.time() + leaving_seconds)
    set_phase(node, Phase.COMPLETE)


def set_key_dead(node: Node) -> None:
    """Remember that the image service has revoked a complete deployment."""
    _save(node, {_KEY_DEAD: True})


def set_link(node: Node, value: Link | None) -> None:
    """Replace the state of the management port."""
    _save(node, {_LINK: value and asdict(value)})


def set_check(node: Node, value: Check | None) -> None:
    """Replace the node's check."""
    _save(node, {_CHECK: value and asdict(value)})


def set_fence(node: Node, value: Fence | None) -> None:
    """Replace the instance's fence."""
    _save(node, {_FENCE: value and asdict(value)})


def set_tables(node: Node, value: Tables) -> None:
    """Replace what the instance has of offloaded tables."""
    if value != tables(node):
        _save(node, {_TABLES: None if value == Tables() else asdict(value)})


def set_policy(node: Node, value: Mapping[str, int | str | None]) -> None:
    """Remember the settings that the image service has taken."""
    _save(node, {_POLICY: dict(value)})


def set_hidden(node: Node, value: list[str] | None) -> None:
    """Remember which devices the boot media hide."""
    _save(node, {_HIDDEN: value})


def set_erasing(node: Node, value: list[str]) -> None:
    """Replace the volumes whose end is awaited."""
    _save(node, {_ERASING: value or None})


def set_problem(node: Node, value: str | None) -> None:
    """Remember what the operator has been told."""
    _save(node, {_PROBLEM: value})


def set_interfaces(node: Node, value: Mapping[str, str]) -> None:
    """Remember which of the node's interfaces the instance has replaced."""
    _save(node, {_INTERFACES: dict(value)})


def set_image(node: Node, value: str) -> None:
    """Remember the name of the image to deploy."""
    _save(node, {_IMAGE: value})


def set_wait(node: Node, value: Wait) -> None:
    """Replace the node's wait."""
    _save(node, {_WAIT: asdict(value)})


def start_wait(node: Node, unfit: str | None = None) -> None:
    """Start a wait now."""
    set_wait(node, Wait(since=time.time(), unfit=unfit))


def forget(node: Node, *, keeps_fence: bool = False) -> None:
    """Drop everything but a revocation that is still owed."""
    changes = dict.fromkeys((_DEPLOYMENT, _IMAGE, _WAIT, _POLICY, _PROBLEM, _LEAVING_UNTIL))
    changes[_DEPLOYED_AT] = changes[_INTERFACES] = changes[_KEY_DEAD] = None
    changes[_FAILURE] = changes[_RETRY_AT] = changes[_HIDDEN] = None
    if not keeps_fence:
        changes[_FENCE] = None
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
