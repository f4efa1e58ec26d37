"""How Ironic learns of a node's NICs, and of where their cables end."""

from lostwax_lab.clients.ironic import Ironic
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.network import MANAGEMENT, TENANT
from lostwax_lab.switch import fabric

_SWITCHED = ("neutron", "lostwax-neutron")


def enrol_ports(ironic: Ironic, spec: NodeSpec) -> None:
    """Create a node's ports. One that Neutron switches starts on no network at all."""
    interface = ironic.node(spec.uuid)["network_interface"]
    group = None
    if spec.hardware.bonded:
        bond = {
            "node_uuid": spec.uuid,
            "address": TENANT.mac(spec.slot),
            "mode": "active-backup",
            "properties": {"miimon": 100},
        }
        group = ironic.request("POST", "/v1/portgroups", bond).json()["uuid"]
    for nic in spec.nics:
        is_management = nic.switch is MANAGEMENT
        port = {
            "node_uuid": spec.uuid,
            "address": nic.mac,
            "pxe_enabled": is_management,
            "physical_network": nic.switch.name,
        }
        if group and not is_management:
            port["portgroup_uuid"] = group
        if interface in _SWITCHED:
            port["local_link_connection"] = fabric.link_to(nic.port)
            fabric.unplug(nic.port)
        ironic.request("POST", "/v1/ports", port)
