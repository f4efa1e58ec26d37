import oslo_messaging
import pytest
import sushy
from ironic.common import exception, states
from ironic.conductor import task_manager

from lostwax_ironic import boot
from lostwax_ironic.errors import CopyInProgress


def test_validation_needs_an_agent_only_for_cleaning(task, configure):
    task.driver.boot.validate_hypervisor(task)

    configure("conductor", automated_clean=True)
    with pytest.raises(exception.MissingParameterValue, match=r"cleaning.*deploy_kernel"):
        task.driver.boot.validate_hypervisor(task)

    task.node.driver_info["deploy_iso"] = "http://images.test/agent.iso"
    task.driver.boot.validate_hypervisor(task)


@pytest.mark.parametrize(
    ("group", "option", "value"),
    [
        ("lostwax", "hypervisor_path", "/no/such/file"),
        ("lostwax", "wire_address", None),
        ("deploy", "http_url", None),
    ],
)
def test_validation_names_a_missing_option(task, configure, group, option, value):
    configure(group, **{option: value})
    with pytest.raises(exception.InvalidParameterValue, match=rf"\[{group}\]{option}"):
        task.driver.boot.validate_hypervisor(task)


def test_validation_names_a_missing_program(task, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(exception.InvalidParameterValue, match="install mtools"):
        task.driver.boot.validate_hypervisor(task)


def test_validation_refuses_one_time_overrides(task):
    task.node.driver_info["force_persistent_boot_device"] = "Never"
    with pytest.raises(exception.InvalidParameterValue, match="force_persistent_boot_device"):
        task.driver.boot.validate_hypervisor(task)


def test_a_bmc_with_only_one_time_overrides_fails_before_power_on(conductor, bmc):
    def once(target, **_):
        bmc.set_boot_options(target, sushy.BootSourceOverrideEnabled.ONCE)

    bmc.system.set_system_boot_options.side_effect = once
    conductor.deploy()

    assert conductor.node.provision_state == states.DEPLOYFAIL
    assert "reports cdrom once" in conductor.node.last_error
    bmc.system.reset_system.assert_not_called()


def test_a_bmc_in_legacy_mode_is_switched_to_uefi(conductor, bmc):
    bmc.system.boot["mode"] = sushy.BootSourceOverrideMode.LEGACY
    conductor.deploy()
    assert bmc.system.boot["mode"] == sushy.BootSourceOverrideMode.UEFI


def test_a_failed_insert_does_not_give_the_url_away(conductor, bmc):
    def fail(url, **_):
        raise sushy.exceptions.ConnectionError(url="bmc", error=f"cannot fetch {url}")

    bmc.cd.insert_media.side_effect = fail
    conductor.deploy()
    assert f"{conductor.node.uuid}-***.iso" in conductor.node.last_error


def test_rescue_is_refused_until_the_disk_is_whole(copying, bmc):
    node = copying.node
    node.driver_info = {**node.driver_info, "deploy_iso": "http://images.test/agent.iso"}
    with pytest.raises(oslo_messaging.ExpectedException) as raised:
        copying.call("do_node_rescue", "password")

    assert "still being filled" in str(raised.value.exc_info[1])
    node.refresh()
    assert node.provision_state == states.ACTIVE
    assert bmc.cd.inserted


def test_rescue_passes_validation_afterwards(task):
    task.node.driver_info["deploy_iso"] = "http://images.test/agent.iso"
    task.node.set_driver_internal_info("lostwax_phase", "copying")
    with pytest.raises(CopyInProgress):
        task.driver.boot.validate_rescue(task)

    task.node.set_driver_internal_info("lostwax_phase", "complete")
    task.driver.boot.validate_rescue(task)


def test_no_inherited_method_ejects_during_the_copy(copying, task, bmc):
    boot = task.driver.boot
    boot.prepare_instance(task)
    boot.clean_up_ramdisk(task)
    with pytest.raises(CopyInProgress):
        boot.prepare_ramdisk(task, {})
    with pytest.raises(CopyInProgress):
        boot.clean_up_instance(task)

    assert bmc.cd.inserted
    assert bmc.is_on
    assert bmc.override == ("Cd", "Continuous")


@pytest.mark.parametrize(
    ("field", "value", "named"),
    [
        ("boot_interface", "redfish-virtual-media", "boot interface redfish-virtual-media"),
        ("management_interface", "noop", "management interface noop"),
        ("driver_info", {"vmedia_transport_protocol": "nfs"}, "virtual media over NFS"),
    ],
)
def test_what_cannot_boot_the_hypervisor_is_an_obstacle(node, field, value, named):
    setattr(node, field, value)
    node.save()
    with task_manager.acquire(node._context, node.uuid) as task:
        assert named in str(boot.obstacle(task))


def test_the_agent_is_optional_only_where_nothing_boots_it(task, configure):
    task.driver.boot.validate(task)
    configure("conductor", automated_clean=True)
    with pytest.raises(exception.MissingParameterValue, match="deploy_kernel"):
        task.driver.boot.validate(task)


def test_an_insert_is_read_back_where_ironic_would(conductor, bmc, configure):
    configure("redfish", enable_vmedia_insert_polling=True, vmedia_insert_timeout=1)
    configure("redfish", vmedia_insert_poll_interval=1)
    bmc.cd.insert_media.side_effect = None
    conductor.deploy()
    assert "still empty after 1 s" in conductor.node.last_error
