"""A management NIC that is also the instance's, as on a server that has no other."""

from ironic.objects.node import Node

from lostwax_ironic import fields

PROPERTIES = {
    "lostwax_share_nic": "Whether the instance may use the management NIC too. It needs the "
    "policy vanish and a noop or flat network. Optional: false.",
}


def is_on(node: Node) -> bool:
    """Tell whether the operator has the node's hypervisor share its NIC."""
    value = node.driver_info.get("lostwax_share_nic", False)
    return fields.boolean("driver_info/lostwax_share_nic", value)
