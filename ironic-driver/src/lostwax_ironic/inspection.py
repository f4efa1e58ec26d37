"""What the hypervisor's check mode has found on a node: a property, and traits.

The property is where an operator sees it, and can unset it.
"""

from contextlib import suppress
from dataclasses import dataclass

from ironic.common import exception
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from ironic.objects.trait import Trait, TraitList

from lostwax_ironic import client, record
from lostwax_ironic.errors import Unsupported

PROPERTY = "lostwax_check"

STREAMS = "CUSTOM_LOSTWAX"
"""The trait of a node that Lostwax can deploy to."""
SLEEPS = "CUSTOM_LOSTWAX_SLEEPS"
"""The trait of one on which a resident hypervisor sleeps, and so takes next to no exits."""


@dataclass(frozen=True)
class Verdict:
    """``supported`` is ``None`` if the check could not run, and ``reasons`` then say why."""

    supported: bool | None
    reasons: tuple[str, ...] = ()
    unsupported_parts: tuple[str, ...] = ()
    sleeps: bool = False


def of_report(check: client.Check) -> Verdict:
    """Judge by what the hypervisor has said."""
    others = [part for part in check.parts if part.reason and part.reason not in check.reasons]
    return Verdict(
        supported=check.supported,
        reasons=check.reasons,
        unsupported_parts=tuple(f"{part.kind} {part.name}: {part.reason}" for part in others),
        sleeps=any(part.kind == "alarm" and not part.reason for part in check.parts),
    )


def store(task: TaskManager, verdict: Verdict, mac: str | None) -> None:
    """Put the verdict on a node that is locked. Traits other than ours stay as they are."""
    node = task.node
    shown = {
        "supported": verdict.supported,
        "reasons": list(verdict.reasons),
        "unsupported_parts": list(verdict.unsupported_parts),
        "management_mac": mac,
    }
    record.set_property(node, PROPERTY, shown)
    earned = {STREAMS: verdict.supported, SLEEPS: verdict.supported and verdict.sleeps}
    for name, is_earned in earned.items():
        if is_earned:
            Trait(task.context, node_id=node.id, trait=name).create()
        else:
            with suppress(exception.NodeTraitNotFound):
                Trait.destroy(task.context, node.id, name)
    node.traits = TraitList.get_by_node_id(task.context, node.id)
    node.obj_reset_changes(["traits"])


def management_mac(node: Node) -> object:
    """Return the management NIC of the last check. A stock inspection clears ``pxe_enabled``."""
    return _shown(node).get("management_mac")


def obstacle(node: Node) -> Unsupported | None:
    """Return why the node failed its last check, if it did."""
    shown = _shown(node)
    if shown.get("supported") is not False:
        return None
    reasons = shown.get("reasons")
    said = "; ".join(map(str, reasons)) if isinstance(reasons, list) else "no reason is on record"
    return Unsupported(
        what=f"this node's hardware, as inspection found it ({said})",
        cure="use the deploy interface direct, or autodetect; if something has changed, inspect "
        f"the node again or unset properties/{PROPERTY}",
    )


def _shown(node: Node) -> dict[str, object]:
    shown = node.properties.get(PROPERTY)
    return shown if isinstance(shown, dict) else {}
