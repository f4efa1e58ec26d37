"""A fenced instance on Neutron's network, and what its tenant cannot do about the fence."""

import pytest
from ironic.common import context, exception, states
from ironic.conductor import task_manager
from oslo_messaging import ExpectedException

from lostwax_ironic import record
from lostwax_ironic.errors import Fenced
from lostwax_ironic.resources import Fence

BOND = "52:54:00:00:00:02"


def ask(node, **info):
    node.instance_info = {**node.instance_info, **info}


def refusal(conductor):
    with pytest.raises(ExpectedException) as raised:
        conductor.deploy()
    assert isinstance(raised.value.exc_info[1], exception.InstanceDeployFailure)
    return str(raised.value.exc_info[1])


@pytest.fixture
def asked(node):
    ask(node, lostwax_fence=True)


@pytest.fixture
def fenced(asked, streaming, service):
    """A conductor whose node has a fenced instance, and a whole disk."""
    conductor = streaming
    service.complete()
    service.change(fence=Fence(1, seconds_since_heard=0))
    conductor.poll()
    assert conductor.phase == "resident"
    return conductor


def test_its_addresses_are_its_vifs_for_as_long_as_it_has_them(fenced, service, neutron):
    order = service.api.create_deployment.call_args.kwargs
    assert order["policy"]["policy"] == "resident"
    assert order["fence"]["addresses"] == ["203.0.113.10"]
    assert record.fence(fenced.node).hosts == {"203.0.113.10": [BOND, "52:54:00:00:00:03"]}
    neutron.delete_port(*neutron.ports(network_id="tenant"))
    fenced.poll()
    assert record.fence(fenced.node).hosts == {}


@pytest.mark.parametrize("interface", ["lostwax-neutron", "lostwax-flat"])
def test_failing_closed_unbinds_all_ports_even_if_the_bmc_fails(
    fenced, service, neutron, bmc, later
):
    def bound():
        return sorted(
            each["network_id"] for each in neutron.all.values() if each["binding:host_id"]
        )

    neutron_update = neutron.update_port

    def update_port(port, **fields):
        """Ironic unbinds in the SDK's spelling, and asks for a new MAC address with None."""
        if "binding_host_id" in fields:
            fields["binding:host_id"] = fields.pop("binding_host_id")
        return neutron_update(getattr(port, "id", port), **fields)

    neutron.update_port = update_port
    assert bound() == ["provisioning", "tenant"]
    service.change(fence=Fence(1, seconds_since_heard=10_000))
    working, bmc.system.reset_system.side_effect = bmc.system.reset_system.side_effect, OSError
    later(600)
    fenced.poll()
    assert (bound(), bmc.is_on) == ([], True)
    bmc.system.reset_system.side_effect = working
    fenced.poll()
    assert not bmc.is_on

    fenced.node.maintenance = False
    fenced.poll()
    assert (bound(), bmc.is_on) == (["provisioning", "tenant"], False)


@pytest.mark.parametrize("how", ["wish", "revoked"])
def test_its_hypervisor_is_never_seen_off(fenced, service, bmc, how):
    if how == "wish":
        ask(fenced.node, lostwax_fence=False, lostwax_policy="vanish")
    else:
        service.change(state="revoked")
    fenced.poll()
    assert (fenced.phase, bmc.override[0], bmc.cd.inserted) == ("resident", "Cd", True)
    assert {"wish": "needs the policy resident", "revoked": "Rebuild"}[
        how
    ] in fenced.node.last_error
    service.api.release.assert_not_called()


def test_nothing_else_boots_on_its_node(fenced):
    with task_manager.acquire(context.get_admin_context(), fenced.node.uuid) as task:
        driver = task.driver
        for act, *arguments in [
            (driver.boot.validate_rescue,),
            (driver.boot.prepare_ramdisk, {}),
            (driver.boot.clean_up_instance,),
            (driver.deploy.prepare_service,),
            (driver.management.set_boot_device, "disk"),
            (driver.management.attach_virtual_media, "disk", "http://images.test/own.img"),
            (driver.management.set_boot_mode, "bios"),
            (driver.management.set_secure_boot_state, False),
        ]:
            with pytest.raises(Fenced):
                act(task, *arguments)


@pytest.mark.parametrize("power", ["lostwax", "redfish"])
def test_the_disk_that_a_failed_rebuild_leaves_does_not_boot(fenced, service, bmc, power):
    service.fail(exception.IronicException("no image"))
    fenced.deploy(rebuild=True)
    assert fenced.node.provision_state == states.DEPLOYFAIL
    ask(fenced.node, power_interface=power)
    fenced.call("change_node_power_state", states.POWER_ON)
    assert (bmc.is_on, fenced.node.target_power_state) == (False, None)
    assert "rebuild or undeploy" in fenced.node.last_error
    service.recover()
    fenced.undeploy()
    fenced.call("change_node_power_state", states.POWER_ON)
    assert bmc.is_on


@pytest.mark.parametrize("boot", ["lostwax", "redfish-virtual-media"])
def test_that_ends_at_an_undeploy_by_other_interfaces_too(fenced, service, bmc, boot):
    service.api.import_image.side_effect = exception.IronicException("no image")
    fenced.deploy(rebuild=True)
    assert fenced.node.provision_state == states.DEPLOYFAIL
    ask(fenced.node, deploy_interface="direct", boot_interface=boot)
    fenced.undeploy()
    assert fenced.node.provision_state == states.AVAILABLE
    fenced.call("change_node_power_state", states.POWER_ON)
    fenced.poll()
    assert (bmc.is_on, fenced.node.last_error) == (True, None)


def test_that_disk_is_switched_off_if_it_comes_on_by_itself(fenced, service, bmc):
    service.fail(exception.IronicException("no image"))
    fenced.deploy(rebuild=True)
    service.recover()
    fenced.poll()
    bmc.system.reset_system("a timer of its own")
    fenced.poll()
    assert not bmc.is_on
    fenced.undeploy()
    bmc.system.reset_system("the operator")
    fenced.poll()
    assert bmc.is_on


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"deploy_interface": "direct"}, "the deploy interface direct"),
        ({"power_interface": "redfish"}, "the power interface redfish"),
        ({"network_interface": "noop"}, "a network interface of the instance's own"),
        ({"boot_interface": "redfish-virtual-media"}, "the boot interface"),
        ({"image_type": "partition"}, "partition images"),
        ({"lostwax_policy": "vanish"}, "needs the policy resident"),
        ({"lostwax_cluster": "mpi"}, "lostwax_cluster must be like"),
    ],
)
def test_a_required_fence_is_not_got_round(conductor, cabled, configure, info, words):
    configure("lostwax", require_fence=True)
    conductor.node.deploy_interface = "autodetect"
    ask(conductor.node, lostwax_fence=False, **info)
    assert words in refusal(conductor)


def test_an_instance_with_no_address_is_not_started(conductor, cabled, service):
    ask(conductor.node, lostwax_fence=True)
    conductor.deploy()
    assert "needs an address" in conductor.node.last_error
    service.api.create_deployment.assert_not_called()
