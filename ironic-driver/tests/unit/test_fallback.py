"""Mixed fleets: Ironic's own ``autodetect`` and ``direct``, with a mock for the agent's ISO."""

import uuid
from unittest import mock

import oslo_messaging
import pytest
from ironic import objects
from ironic.common import exception, image_service, states
from ironic.conductor import task_manager
from ironic.drivers.modules import deploy_utils, image_utils
from ironic.drivers.modules.redfish import bios

from lostwax_ironic import fallback
from lostwax_ironic.errors import Unbootable

NO_DRIVER = {"error": "no driver for the controller 1af4:1001", "error_kind": "unsupported"}
PARTITION = {
    "image_type": "partition",
    "kernel": "http://images.test/kernel",
    "ramdisk": "http://images.test/ramdisk",
    "root_gb": 4,
}
IN_BAND = {"interface": "deploy", "step": "inject_files", "args": {}, "priority": 50}
SETTINGS = {"settings": [{"name": "Turbo", "value": "off"}]}
BIOS = {"interface": "bios", "step": "apply_configuration", "args": SETTINGS, "priority": 150}


@pytest.fixture
def fleet(conductor, node, configure):
    """A conductor whose node has ``autodetect`` and an agent."""
    configure("service_catalog", endpoint_override="http://ironic.test")
    configure("conductor", node_history=True)
    node.deploy_interface = "autodetect"
    node.driver_info = {**node.driver_info, "deploy_iso": "http://images.test/agent.iso"}
    with (
        mock.patch.object(image_utils, "prepare_deploy_iso", autospec=True, return_value="agent"),
        mock.patch.object(deploy_utils, "get_ironic_api_url", autospec=True, return_value="api"),
        mock.patch.object(
            deploy_utils,
            "build_instance_info_for_deploy",
            autospec=True,
            side_effect=lambda task: task.node.instance_info,
        ),
    ):
        yield conductor


@pytest.fixture
def streaming(fleet, service):
    fleet.deploy()
    service.boot_os()
    fleet.poll()
    assert (fleet.node.provision_state, fleet.node.deploy_interface) == (states.ACTIVE, "lostwax")
    return fleet


@pytest.fixture
def bios_step(node, bmc):
    """The stock BIOS step, which boots the agent and waits. Returns the BMC's setter."""
    node.bios_interface = "redfish"
    settings = bmc.system.bios
    settings.attributes = {"Turbo": "on"}
    settings.set_attributes.side_effect = lambda wanted, **_: settings.attributes.update(wanted)
    with mock.patch.object(bios.RedfishBIOS, "cache_bios_settings", autospec=True):
        yield settings.set_attributes


def assert_agent_boots(fleet, bmc, service, reason):
    node = fleet.node
    assert (node.provision_state, node.last_error) == (states.DEPLOYWAIT, None)
    assert (node.deploy_interface, node.deploy_step["step"]) == ("direct", "deploy")
    info = node.driver_internal_info
    assert info["deploy_steps"][info["deploy_step_index"]] == node.deploy_step
    assert (bmc.cd.image, bmc.is_on) == ("agent", True)
    assert set(service.states) <= {"revoked"}
    assert "lostwax_status" not in node.properties
    assert reason in node.properties["lostwax_fallback"]
    history = objects.NodeHistory.list_by_node_id(node._context, node.id)
    assert [entry for entry in history if reason in entry.event]


def undeploy_and_deploy(fleet):
    instance_info = fleet.node.instance_info
    fleet.undeploy()
    fleet.poll()
    assert fleet.node.deploy_interface == "autodetect"
    assert "lostwax_fallback" not in fleet.node.properties
    fleet.node.instance_info = instance_info
    fleet.deploy()


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("properties", {"capabilities": "boot_mode:bios"}, "BIOS boot mode"),
        ("instance_info", PARTITION, "partition images"),
        ("target_raid_config", {"logical_disks": [{"controller": "software"}]}, "software RAID"),
    ],
)
def test_the_agent_boots_in_the_hypervisors_place(fleet, node, bmc, service, field, value, reason):
    node[field] = {**(node[field] or {}), **value}
    fleet.deploy()
    assert_agent_boots(fleet, bmc, service, reason)
    assert not service.deployments


def test_a_volume_is_booted_by_direct(node):
    node.deploy_interface, node.storage_interface, node.instance_info = "autodetect", "external", {}
    node.save()
    volume = {"volume_type": "iscsi", "boot_index": 0, "volume_id": "root"}
    objects.VolumeTarget(node._context, node_id=node.id, **volume).create()
    with task_manager.acquire(node._context, node.uuid) as task:
        task.driver.deploy.switch_interface(task)
    node.refresh()
    assert node.deploy_interface == "direct"
    assert "booting from a volume" in node.properties["lostwax_fallback"]


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("instance_info", {"root_device": {"name": "/dev/sda"}}, "hint 'name'"),
        ("instance_info", {"image_source": "nfs://images.test/disk"}, "nfs:// images"),
        ("instance_info", {"boot_iso": "http://images.test/live.iso"}, "boot_iso"),
    ],
)
def test_what_the_record_shows_is_a_reason(task, field, value, reason):
    assert task.driver.deploy.supports_deploy(task)
    task.node[field] = {**(task.node[field] or {}), **value}
    assert not task.driver.deploy.supports_deploy(task)
    assert reason in task.node.properties["lostwax_fallback"]


def test_a_node_with_no_management_nic_in_sight_falls_back(task):
    task.ports[0].pxe_enabled = False
    assert "must name the management NIC" in fallback.why_not(task)


def test_a_mistake_is_refused_and_not_passed_on(fleet, node):
    node.set_instance_info("image_checksum", "none")
    with pytest.raises(oslo_messaging.ExpectedException):
        fleet.deploy()
    node.refresh()
    assert "lostwax_fallback" not in node.properties


def test_a_stock_boot_interface_means_the_agent(fleet, node, bmc, service):
    node.boot_interface = "redfish-virtual-media"
    fleet.deploy()
    assert_agent_boots(fleet, bmc, service, "boot interface redfish-virtual-media")


def test_validation_writes_nothing(fleet, node):
    node.properties = {"capabilities": "boot_mode:bios"}
    fleet.call("validate_driver_interfaces")
    assert "lostwax_fallback" not in node.properties


def test_a_request_that_direct_refuses_does_not_leave_the_node_with_direct(fleet, node):
    node.instance_info = {"image_type": "partition"}
    with pytest.raises(oslo_messaging.ExpectedException):
        fleet.deploy()
    node.refresh()
    assert node.deploy_interface == "direct"

    fleet.poll()
    assert node.deploy_interface == "autodetect"


def test_refused_hardware_goes_to_the_agent_and_is_remembered(fleet, bmc, service, published):
    fleet.deploy()
    service.change(**NO_DRIVER)
    fleet.poll()
    assert_agent_boots(fleet, bmc, service, "controller 1af4:1001")
    assert not published()

    undeploy_and_deploy(fleet)
    assert_agent_boots(fleet, bmc, service, "found earlier")
    assert len(service.deployments) == 1


def test_a_new_hypervisor_gets_a_new_try(fleet, service, tmp_path):
    fleet.deploy()
    service.change(**NO_DRIVER)
    fleet.poll()
    (tmp_path / "lostwax.efi").write_bytes(b"MZ with more drivers")

    undeploy_and_deploy(fleet)
    service.boot_os()
    fleet.poll()
    assert (fleet.node.provision_state, fleet.node.deploy_interface) == (states.ACTIVE, "lostwax")
    assert "lostwax_refusal" not in fleet.node.properties


def test_silence_goes_to_the_agent_but_is_not_remembered(fleet, bmc, service, later):
    fleet.deploy()
    later(901)
    fleet.poll()
    assert_agent_boots(fleet, bmc, service, "never heard")
    assert "lostwax_refusal" not in fleet.node.properties


def test_an_image_that_the_service_cannot_boot_goes_to_the_agent(fleet, bmc, service):
    service.api.create_deployment.side_effect = Unbootable(action="do it", reason="it has no ESP")
    fleet.deploy()
    fleet.poll()
    assert_agent_boots(fleet, bmc, service, "it has no ESP")


def test_a_disk_that_is_too_small_would_be_so_for_the_agent(fleet, service):
    fleet.deploy()
    service.change(error="the disk is too small", error_kind="disk")
    fleet.poll()
    assert fleet.node.provision_state == states.DEPLOYFAIL


def test_a_node_that_names_our_interface_never_falls_back(booting, service):
    service.change(**NO_DRIVER)
    booting.poll()
    node = booting.node
    assert (node.provision_state, node.deploy_interface) == (states.DEPLOYFAIL, "lostwax")


def test_without_an_agent_the_failure_has_both_causes(fleet, node, bmc, service):
    node.driver_info = {k: v for k, v in node.driver_info.items() if k != "deploy_iso"}
    fleet.deploy()
    service.change(**NO_DRIVER)
    fleet.poll()

    assert (node.provision_state, node.deploy_interface) == (states.DEPLOYFAIL, "lostwax")
    assert "controller 1af4:1001" in node.last_error
    assert "deploy_kernel" in node.last_error
    assert not bmc.is_in_use


def test_a_rebuild_mid_copy_may_go_to_the_agent(streaming, bmc, service, published):
    streaming.node.set_instance_info("image_type", "partition")
    streaming.deploy(rebuild=True)
    streaming.poll()
    assert_agent_boots(streaming, bmc, service, "partition images")
    assert not published()


def test_a_rebuild_that_the_agent_refuses_leaves_the_instance_running(streaming, bmc, service):
    node = streaming.node
    node.instance_info = {"image_source": "http://images.test/root", "image_type": "partition"}
    with pytest.raises(oslo_messaging.ExpectedException):
        streaming.deploy(rebuild=True)

    node.refresh()
    assert (node.provision_state, node.deploy_interface) == (states.ACTIVE, "lostwax")
    assert (service.states, bmc.is_on) == (["streaming"], True)


def test_falling_back_opens_no_image_that_glance_keeps_from_the_user(streaming):
    streaming.node.instance_info = {"image_source": str(uuid.uuid4()), "image_type": "partition"}
    with mock.patch.object(image_service, "GlanceImageService", autospec=True) as glance:
        glance.return_value.show.side_effect = exception.ImageNotFound(image_id="private")
        streaming.deploy(rebuild=True)
    assert streaming.node.provision_state == states.DEPLOYFAIL
    assert "private could not be found" in streaming.node.last_error


def test_a_rebuild_may_come_back_from_the_agent(fleet, node, bmc, service):
    node.provision_state = states.ACTIVE
    node.properties = {"lostwax_fallback": "It was a partition image"}
    bmc.cd.insert_media("agent")
    fleet.deploy(rebuild=True)

    assert node.deploy_interface == "lostwax"
    assert "/lostwax/" in bmc.cd.image
    assert "lostwax_fallback" not in node.properties


@pytest.mark.parametrize("verb", ["rebuild", "undeploy"])
def test_direct_ends_a_copy_that_an_operator_has_given_it(streaming, bmc, service, published, verb):
    streaming.node.deploy_interface = "direct"
    streaming.deploy(rebuild=True) if verb == "rebuild" else streaming.undeploy()

    assert streaming.node.last_error is None
    assert bmc.cd.image == ("agent" if verb == "rebuild" else None)
    assert service.states == ["revoked"]
    assert not published()


def test_cleaning_is_left_to_direct_and_needs_no_reason(fleet, node):
    node.provision_state, node.automated_clean = states.MANAGEABLE, True
    fleet.call("do_provisioning_action", "provide")
    assert (node.provision_state, node.deploy_interface) == (states.CLEANWAIT, "direct")
    assert "lostwax_fallback" not in node.properties


def test_a_template_with_an_in_band_step_means_the_agent(fleet, node, bmc, service):
    name = "CUSTOM_FILES"
    template = objects.DeployTemplate(node._context, uuid=node.uuid, name=name, steps=[IN_BAND])
    template.create()
    objects.TraitList.create(node._context, node.id, [name])
    node.set_instance_info("traits", [name])
    fleet.deploy()
    template.destroy()
    assert_agent_boots(fleet, bmc, service, "deploy.inject_files")


def test_so_does_one_in_the_request_before_any_other_runs(fleet, bmc, service, bios_step):
    fleet.deploy(deploy_steps=[dict(BIOS), dict(IN_BAND)])
    bios_step.assert_not_called()
    fleet.poll()

    node = fleet.node
    assert (node.deploy_interface, node.deploy_step["interface"]) == ("direct", "bios")
    assert IN_BAND in node.driver_internal_info["user_deploy_steps"]


@pytest.mark.parametrize(
    ("step", "text"), [(IN_BAND, "not one for the BMC"), ({**BIOS, "priority": 90}, "above 100")]
)
def test_without_autodetect_such_a_step_fails_before_power_on(
    conductor, bmc, bios_step, step, text
):
    conductor.deploy(deploy_steps=[dict(step)])
    assert text in conductor.node.last_error
    bmc.system.reset_system.assert_not_called()


@pytest.fixture
def after_bios(fleet, bmc, bios_step):
    fleet.deploy(deploy_steps=[dict(BIOS)])
    assert (fleet.node.deploy_step["interface"], bmc.cd.image) == ("bios", "agent")
    fleet.call("continue_node_deploy")
    return fleet


def test_a_step_of_the_bmc_runs_before_ours(after_bios, bmc, service):
    assert "/lostwax/" in bmc.cd.image
    service.boot_os()
    after_bios.poll()
    assert after_bios.node.provision_state == states.ACTIVE
    assert bmc.system.bios.attributes == {"Turbo": "off"}


def test_and_not_again_before_the_agents(after_bios, bmc, service, bios_step):
    service.change(**NO_DRIVER)
    with mock.patch.object(bios.RedfishBIOS, "apply_configuration", autospec=True) as again:
        after_bios.poll()
    again.assert_not_called()
    assert_agent_boots(after_bios, bmc, service, "controller 1af4:1001")


def test_take_over_keeps_a_copy_ours_whatever_the_node_asks_for_now(streaming):
    node = streaming.node
    node.deploy_interface = "autodetect"
    node.set_instance_info("image_type", "partition")
    node.save()
    with task_manager.acquire(node._context, node.uuid) as task:
        streaming.manager._do_takeover(task)
        assert task.node.deploy_interface == "lostwax"


def test_a_node_that_failed_its_check_gets_the_agent_at_once(fleet, bmc, service):
    fleet.node.properties = {"lostwax_check": {"supported": False, "reasons": ["no AMD-V"]}}
    fleet.deploy()
    assert_agent_boots(fleet, bmc, service, "no AMD-V")
    service.api.create_deployment.assert_not_called()


def test_a_node_of_another_type_passes_our_interface_over(fleet, bmc):
    node = fleet.node
    node.driver, node.boot_interface = "redfish", "redfish-virtual-media"
    node.management_interface = node.power_interface = "redfish"
    node.vendor_interface = "no-vendor"
    fleet.deploy()
    assert (node.provision_state, node.last_error) == (states.DEPLOYWAIT, None)
    assert (node.deploy_interface, bmc.cd.image) == ("direct", "agent")


def test_the_copy_is_finished_after_a_service_step_has_restored_autodetect(streaming, service):
    steps = [{"interface": "power", "step": "wait", "args": {"seconds": 0}}]
    streaming.call("do_node_service", steps, disable_ramdisk=True)
    node = streaming.node
    assert (node.provision_state, node.deploy_interface) == (states.ACTIVE, "autodetect")

    service.complete()
    streaming.poll()
    assert streaming.phase == "complete"
    service.api.release.assert_called_once()
