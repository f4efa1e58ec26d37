"""Read the settings in a flavor's extra specs. Nova passes on only traits and capabilities."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ironic.common import utils
from ironic.objects.node import Node

from lostwax_ironic.options import SETTINGS

# Nova's ComputeCapabilitiesFilter compares by these, and Nova leaves them in the value.
_OPERATOR = re.compile(r"^\s*(?:s?==|<in>|[<>]?=)\s+")


@dataclass(frozen=True)
class Wish:
    """A value, not yet checked, for the setting ``name``. ``field`` is for messages."""

    name: str
    field: str
    value: object


def wishes(node: Node) -> list[Wish]:
    """Return what the instance's traits and capabilities ask for."""
    return [*of_traits(node, SETTINGS), *of_capabilities(node, SETTINGS)]


def of_traits(node: Node, names: Sequence[str]) -> list[Wish]:
    """Return the traits' wishes for these settings. An image's traits are among them."""
    asked = node.instance_info.get("traits")
    if not isinstance(asked, list):
        return []
    # Ironic checks that the node has them before a deployment, but not after.
    granted = sorted(trait for trait in node.traits.get_trait_names() if trait in asked)
    return [
        Wish(name, f"the trait {trait}", trait.removeprefix(prefix))
        for name in names
        for trait in granted
        if trait.startswith(prefix := f"CUSTOM_LOSTWAX_{name.upper()}_")
    ]


def of_capabilities(node: Node, names: Sequence[str]) -> list[Wish]:
    """Return the capabilities' wishes for these settings."""
    capabilities = utils.parse_instance_info_capabilities(node)
    return [
        Wish(name, f"instance_info/capabilities/lostwax_{name}", _OPERATOR.sub("", str(value)))
        for name in names
        if (value := capabilities.get(f"lostwax_{name}")) is not None
    ]
