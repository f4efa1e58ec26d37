"""The devices that a resident instance does not see, and those that it may leave behind."""

import re

from ironic.objects.node import Node

from lostwax_ironic import fields
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField, BadOption

_MOST = 16
_DEVICE = re.compile(r"usb|vga|[0-9a-f]{4}:[0-9a-f]{4}|[0-9a-f]{2}:[01][0-9a-f]\.[0-7]")

PROPERTIES = {
    "lostwax_hide_devices": "Overrides [lostwax]hide_devices. 'none' hides nothing. Optional.",
    "lostwax_ignore_devices": "Overrides [lostwax]ignore_devices. Optional.",
}


def hidden(node: Node) -> list[str]:
    """Return the devices to hide from a new resident instance."""
    return _listed(node, "hide_devices")


def ignored(node: Node) -> list[str]:
    """Return the devices whose state need not travel."""
    return _listed(node, "ignore_devices")


def _listed(node: Node, option: str) -> list[str]:
    own = node.driver_info.get(f"lostwax_{option}")
    given = CONF.lostwax[option] if own is None else own
    words = list(dict.fromkeys(word.lower() for word in fields.listed(given)))
    if words == ["none"]:
        return []
    if wrong := [word for word in words if not _DEVICE.fullmatch(word)]:
        problem = f"has {wrong[0]!r}, but takes usb, vga, ids as in 1a03:2000, or as in 00:1f.2"
    elif len(words) > _MOST:
        problem = f"has {len(words)} devices, but the hypervisor takes {_MOST}"
    else:
        return words
    if own is None:
        raise BadOption(option=f"[lostwax]{option}", problem=problem)
    raise BadField(field=f"driver_info/lostwax_{option}", problem=problem)
