"""How a node's disk is copied: the ``[lostwax]`` options, and the instance's overrides of them."""

from ironic.objects.node import Node

from lostwax_ironic import fields
from lostwax_ironic.conf import CONF, MODERATION_LIMITS

Policy = dict[str, bool | int | None]
"""Settings by name. ``None`` stands for the image service's default."""

_SWITCHES = ("background_copy", "boot_profile")


def of(node: Node) -> Policy:
    """Return every setting, checked."""
    return {name: _setting(node, name) for name in (*_SWITCHES, *MODERATION_LIMITS)}


def changes(old: Policy, new: Policy) -> Policy:
    """Return the settings of ``new`` that ``old`` lacks or has otherwise."""
    return {name: value for name, value in new.items() if name not in old or old[name] != value}


def _setting(node: Node, name: str) -> bool | int | None:
    value = node.instance_info.get(f"lostwax_{name}")
    if value is None:
        option: bool | int | None = CONF.lostwax[name]
        return option
    field = f"instance_info/lostwax_{name}"
    if name in _SWITCHES:
        return fields.boolean(field, value)
    return fields.whole_number(field, value, 0, MODERATION_LIMITS[name])
