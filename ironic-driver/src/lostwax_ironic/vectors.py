"""Whether a node's hypervisor may put bulk data, and so its keys, in vector registers."""

from ironic.objects.node import Node

from lostwax_ironic import fields

PROPERTIES = {
    "lostwax_vectors": "Whether the hypervisor's cipher uses the CPU's vector instructions. "
    "Optional: by default it does if it finds them faster.",
}


def setting(node: Node) -> str:
    """Return the line for the boot media, or nothing if the operator has no wish."""
    value = node.driver_info.get("lostwax_vectors")
    if value in (None, ""):
        return ""
    return f"vectors = {'yes' if fields.boolean('driver_info/lostwax_vectors', value) else 'no'}\n"
