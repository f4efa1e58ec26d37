"""Check a node's root device hints, which the image service then matches."""

from collections.abc import Mapping
from urllib.parse import unquote

from ironic.common import utils
from ironic.objects.node import Node

from lostwax_ironic.errors import BadField, Unsupported

_TEXTS = ("serial", "wwn", "wwn_with_extension", "model", "vendor", "by_path", "tran")
_TEXT_OPERATORS = ("s==", "s!=", "s<", "s<=", "s>", "s>=", "<in>", "<or>")
_SIZE_OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "=", "<or>", "<range-in>")

_UNKNOWABLE = {
    "name": "Linux names disks only once it runs, and not alike at each boot",
    "hctl": "Linux numbers SCSI hosts only once it runs, and not alike at each boot",
    "wwn_vendor_extension": "no ATA or NVMe disk has one",
}


def hints(node: Node) -> dict[str, str | bool]:
    """Return the node's hints, or refuse: ignoring one could overwrite the wrong disk."""
    source = "instance_info" if node.instance_info.get("root_device") else "properties"
    field = f"{source}/root_device"
    given = node[source].get("root_device") or {}
    if not isinstance(given, Mapping):
        raise BadField(field=field, problem='must be a JSON object, such as {"serial": "S1"}')
    return {name: _hint(field, name, expression) for name, expression in given.items()}


def _hint(field: str, name: str, expression: object) -> str | bool:
    if name not in (*_TEXTS, "size", "rotational"):
        reason = f", because {_UNKNOWABLE[name]}" if name in _UNKNOWABLE else ""
        raise Unsupported(
            what=f"the root device hint {name!r}{reason}",
            cure=f"choose the disk by {', '.join(_TEXTS)}, size or rotational",
        )
    # Ironic 39 does not know ``tran``, which has the grammar of any other text.
    known_as = "model" if name == "tran" else name
    try:
        parsed = utils.parse_root_device_hints({known_as: expression})[known_as]
    # Beside ValueError, Ironic lets its parser's own errors through.
    except Exception as error:
        raise BadField(field=f"{field}/{name}", problem=f"is not valid: {error}") from error
    if isinstance(parsed, bool):
        return parsed

    # Ironic has given the hint an operator, and URL-quoted its values.
    operator = utils.ROOT_DEVICE_HINTS_GRAMMAR.parse_string(parsed.lower())[0]
    operators = _SIZE_OPERATORS if name == "size" else _TEXT_OPERATORS
    if operator not in operators:
        raise BadField(
            field=f"{field}/{name}",
            problem=f"has the operator {operator}, but takes only {', '.join(operators)}",
        )
    return unquote(parsed)
