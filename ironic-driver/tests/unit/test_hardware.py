import pytest
from ironic.common import driver_factory, states
from ironic.drivers import base, redfish

from lostwax_ironic.hardware import LostwaxHardware


def test_a_new_node_gets_our_interfaces(node):
    assert (node.boot_interface, node.deploy_interface) == ("lostwax", "lostwax")


def test_the_driver_lists_our_fields_beside_redfishs():
    properties = driver_factory.get_hardware_type("lostwax").get_properties()
    assert {"lostwax_address", "redfish_address", "deploy_iso"} <= properties.keys()


@pytest.mark.parametrize("kind", sorted(base.ALL_INTERFACES))
def test_a_redfish_node_can_keep_each_of_its_interfaces(kind):
    name = f"supported_{kind}_interfaces"
    assert set(getattr(redfish.RedfishHardware(), name)) <= set(getattr(LostwaxHardware(), name))


@pytest.mark.parametrize("reset_interfaces", [False, True])
def test_an_active_redfish_node_changes_its_driver_undisturbed(
    conductor, node, bmc, reset_interfaces
):
    node.driver, node.provision_state, node.maintenance = "redfish", states.ACTIVE, True
    node.boot_interface, node.deploy_interface = "redfish-virtual-media", "direct"
    node.power_interface = node.management_interface = "redfish"
    node.save()

    node.driver = "lostwax"
    conductor.manager.update_node(node._context, node, reset_interfaces)
    node.maintenance = False
    conductor.poll()
    assert node.provision_state == states.ACTIVE
    bmc.system.reset_system.assert_not_called()

    conductor.undeploy()
    assert (node.provision_state, node.last_error) == (states.AVAILABLE, None)
