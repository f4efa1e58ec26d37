from ironic.common import driver_factory
from ironic.drivers.modules.network import flat

from lostwax_ironic.hardware import LostwaxHardware


def test_a_new_node_gets_our_interfaces(node):
    assert (node.boot_interface, node.deploy_interface) == ("lostwax", "lostwax")


def test_the_driver_lists_our_fields_beside_redfishs():
    properties = driver_factory.get_hardware_type("lostwax").get_properties()
    assert {"lostwax_address", "redfish_address", "deploy_iso"} <= properties.keys()


def test_no_network_interface_can_give_the_management_port_away():
    assert flat.FlatNetwork not in LostwaxHardware().supported_network_interfaces
