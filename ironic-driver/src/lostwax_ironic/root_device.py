"""Translate Ironic's root device hints into those of the image service."""

from urllib.parse import unquote

from ironic.drivers.modules import deploy_utils
from ironic.objects.node import Node

from lostwax_ironic.errors import Unsupported

# Each hint that the hypervisor can check, with Ironic's operator for "equals".
_EQUALS = {"serial": "s==", "wwn": "s==", "model": "s==", "size": "=="}


def hints(node: Node) -> dict[str, str | int]:
    """Return the node's hints, or refuse: ignoring one could overwrite the wrong disk."""
    result: dict[str, str | int] = {}
    for name, expression in (deploy_utils.get_root_device_for_deploy(node) or {}).items():
        if name not in _EQUALS:
            raise Unsupported(
                what=f"the root device hint {name!r}",
                cure=f"choose the disk by {', '.join(_EQUALS)}",
            )
        # Ironic has put every hint into the form "operator value", with the value URL-quoted.
        value = expression.removeprefix(_EQUALS[name]).strip()
        if not expression.startswith(_EQUALS[name]):
            raise Unsupported(
                what=f"operators in the root device hint {name!r} ({unquote(expression)})",
                cure="give the exact value",
            )
        result[name] = int(value) if name == "size" else unquote(value)
    return result
