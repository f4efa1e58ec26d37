import pytest
from ironic.common import states

from lostwax_ironic import orphans, publisher
from lostwax_ironic.errors import ServiceUnreachable


@pytest.fixture
def forgotten(copying):
    """The node as it is enrolled anew, while its instance runs on."""
    node = copying.node
    node.provision_state = states.MANAGEABLE
    node.driver_internal_info, node.properties, node.instance_info = {}, {}, {}
    publisher.withdraw(node)
    return copying


@pytest.mark.parametrize("interface", ["lostwax", "autodetect"])
def test_a_copy_is_adopted_undisturbed_and_finished(forgotten, bmc, service, published, interface):
    forgotten.node.deploy_interface = interface
    bmc.system.reset_system.reset_mock()
    forgotten.call("do_provisioning_action", "adopt")

    assert (forgotten.node.provision_state, forgotten.phase) == (states.ACTIVE, "copying")
    (media,) = published()
    assert bmc.cd.image.endswith(media.name)
    service.api.claim.assert_called_once_with(max(service.deployments), orphans.creator())

    service.complete()
    forgotten.poll()
    assert (forgotten.phase, bmc.override) == ("complete", ("Hdd", "Continuous"))
    bmc.system.reset_system.assert_not_called()


def test_a_resident_hypervisor_stays_whatever_the_default(forgotten, service, bmc):
    service.change(policy="resident")
    service.complete()
    forgotten.call("do_provisioning_action", "adopt")
    forgotten.poll()

    assert (forgotten.phase, bmc.cd.inserted) == ("resident", True)
    service.api.release.assert_not_called()


def test_a_node_without_a_deployment_is_adopted_as_it_is(forgotten, service, published):
    service.change(state="revoked")
    forgotten.call("do_provisioning_action", "adopt")
    assert (forgotten.node.provision_state, forgotten.phase) == (states.ACTIVE, None)
    assert not published()


def test_adoption_does_not_guess_while_the_service_is_down(forgotten, service):
    service.fail(ServiceUnreachable(url="http://service.test", reason="Connection refused"))
    forgotten.call("do_provisioning_action", "adopt")
    assert forgotten.node.provision_state == states.ADOPTFAIL
    assert "Cannot reach the image service" in forgotten.node.last_error


def test_a_copy_needs_a_boot_interface_of_ours(forgotten, bmc):
    forgotten.node.boot_interface = "redfish-virtual-media"
    forgotten.call("do_provisioning_action", "adopt")
    assert "boot interface redfish-virtual-media" in forgotten.node.last_error
    assert bmc.cd.inserted
