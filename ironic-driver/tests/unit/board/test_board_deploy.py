"""A board's life under a real conductor."""

import logging

import pytest
from ironic import objects
from ironic.common import context, driver_factory, exception, states
from ironic.conductor import task_manager
from ironic.drivers.modules.redfish import utils as redfish_utils
from oslo_messaging.rpc.dispatcher import ExpectedException

from lostwax_ironic import client
from lostwax_ironic.board import hardware
from lostwax_ironic.errors import BadOption

MIB, GIB = 2**20, 2**30


def test_the_volume_gets_the_key_and_the_slot_the_ports_address(booting, base, service):
    (deployment,) = service.deployments
    assert (base.is_on, base.mac, base.volume["name"]) == (True, "52:54:00:00:00:01", deployment)
    assert f"key = {service.key}\nservice = 192.0.2.1:7470\n" in base.volume["config"]


def test_the_key_stays_out_of_sushys_log(conductor, service, caplog):
    with caplog.at_level(logging.DEBUG, logger="sushy"):
        conductor.deploy()
    assert "BootConfig" in caplog.text
    assert service.key not in caplog.text


def test_the_copy_shows_takes_settings_and_is_released(copying, service):
    assert copying.node.properties["lostwax_status"]["state"] == "copying"
    copying.node.set_instance_info("lostwax_background_copy", "false")
    copying.poll()
    service.api.adjust.assert_called_once_with(max(service.deployments), {"background_copy": False})
    service.complete()
    copying.poll()
    service.api.release.assert_called_once()
    assert copying.phase == "complete"


@pytest.mark.parametrize(
    ("local_gb", "default", "size"),
    [(None, 4 * GIB, 4 * GIB), ("10", 4 * GIB, 10 * GIB), (1, 1536 * MIB + 1, 1536 * MIB)],
)
def test_the_size_follows_local_gb(conductor, base, local_gb, default, size):
    conductor.node.properties, base.default_bytes = {"local_gb": local_gb}, default
    conductor.deploy()
    assert base.volume["bytes"] == size


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("instance_info", {"lostwax_policy": "resident"}, "resident on a board"),
        ("instance_info", {"capabilities": {"secure_boot": "true"}}, "Secure Boot on a board"),
        ("properties", {"capabilities": "boot_mode:bios"}, "BIOS boot mode"),
        ("properties", {"local_gb": 2**40}, "properties/local_gb is 1099511627776"),
        ("driver_info", {"lostwax_mtu": 1}, "lostwax_mtu is 1"),
    ],
)
def test_what_a_board_cannot_do_is_refused_at_once(conductor, field, value, cause):
    conductor.node[field] = conductor.node[field] | value
    with pytest.raises(ExpectedException) as refusal:
        conductor.deploy()
    assert cause in str(refusal.value.exc_info[1])


def test_a_second_port_is_refused(node):
    admin = context.get_admin_context()
    objects.Port(admin, node_id=node.id, address="52:54:00:00:00:02").create()
    with (
        task_manager.acquire(admin, node.uuid) as task,
        pytest.raises(exception.InvalidParameterValue, match="one NIC"),
    ):
        task.driver.deploy.validate(task)


def test_a_rescue_is_refused_also_where_the_agents_is_the_default(copying, base):
    with pytest.raises(ExpectedException) as refusal:
        copying.call("do_node_rescue", "password")
    assert "does not support validate_rescue" in str(refusal.value.exc_info[1])
    assert base.is_on


def test_a_default_policy_and_hints_that_are_for_servers_are_passed_over(
    conductor, service, configure
):
    configure("lostwax", policy="resident")
    conductor.node.properties = {"root_device": {"name": "/dev/sda"}}
    conductor.deploy()
    asked = service.api.create_deployment.call_args.kwargs
    assert (asked["policy"]["policy"], asked["root_device"]) == ("vanish", {})


@pytest.mark.parametrize(
    ("image", "cause"),
    [({"size": 5 * GIB}, "4096 MiB is too small"), ({"sector_size": 4096}, "4096-byte sectors")],
)
def test_an_image_that_does_not_fit_spares_the_old_volume(copying, base, service, image, cause):
    old = base.attached
    service.api.image.return_value = client.Image("disk", "ready", **image)
    copying.deploy(rebuild=True)
    assert (copying.node.provision_state, base.attached) == (states.DEPLOYFAIL, old)
    assert cause in copying.node.last_error


def test_a_full_pool_fails_the_deployment_and_kills_its_key(conductor, base, service):
    base.is_full = True
    conductor.deploy()
    assert "the pool has 0 B left" in conductor.node.last_error
    assert (conductor.node.provision_state, service.states) == (states.DEPLOYFAIL, ["revoked"])


def test_a_silent_base_is_named_and_keeps_its_console_until_the_undeploy(booting, base, later):
    base.trouble = "the back end does not start"
    later(1000)
    booting.poll()
    assert "reaches 192.0.2.1:7470 by UDP" in booting.node.last_error
    assert base.trouble in booting.node.last_error
    assert (base.is_on, len(base.volumes)) == (False, 1)
    booting.undeploy()
    assert base.volumes == {}


def test_a_rebuild_replaces_the_volume(copying, base, service):
    old = base.attached
    copying.deploy(rebuild=True)
    assert list(base.volumes) == [base.attached] != [old]
    assert service.states == ["revoked", "new"]


def test_a_creation_whose_answer_is_lost_makes_one_volume(conductor, base):
    base.loses_answer_to = "POST"
    conductor.deploy()
    assert (conductor.node.provision_state, len(base.volumes)) == (states.DEPLOYWAIT, 1)


@pytest.mark.parametrize("cleaning", [False, True])
def test_an_undeploy_waits_for_the_erasure(copying, base, service, cleaning):
    copying.node.automated_clean = cleaning
    base.erase_looks, base.loses_answer_to = 2, "DELETE"
    copying.undeploy()
    assert (copying.node.provision_state, base.volumes) == (states.AVAILABLE, {})
    assert (base.is_on, service.states) == (False, ["revoked"])


def test_an_erasure_that_outlasts_the_limit_keeps_the_node(copying, base, configure):
    configure("lostwax", erase_timeout=1)
    base.erase_looks = 1000
    copying.undeploy()
    assert copying.node.provision_state == states.ERROR
    assert "erase_timeout" in copying.node.last_error

    (volume,) = base.volumes.values()
    volume["erasing"] = 1
    copying.undeploy()
    assert (copying.node.provision_state, base.volumes) == (states.AVAILABLE, {})


def test_a_base_that_missed_the_undeploy_loses_the_volume_when_it_is_back(booting, base, later):
    later(1000)
    booting.poll()
    base.is_down = True
    booting.undeploy()
    assert booting.node.provision_state == states.ERROR
    base.is_down = False
    booting.poll()
    assert base.attached is None


def test_cleaning_erases_a_volume_that_the_slot_came_with(conductor, base):
    base.add_volume()
    conductor.node.provision_state, conductor.node.automated_clean = states.MANAGEABLE, True
    conductor.call("do_provisioning_action", "provide")
    assert (conductor.node.provision_state, base.volumes) == (states.AVAILABLE, {})


def test_another_conductor_starts_an_unheard_deployment_anew(booting, base, service):
    booting.node.conductor_affinity = None
    booting.poll()
    assert (service.states, len(base.volumes), base.is_on) == (["revoked", "new"], 1, True)


@pytest.mark.parametrize(
    ("volume", "state"),
    [(None, states.ADOPTFAIL), ({"config": "key"}, states.ADOPTFAIL), ({}, states.ACTIVE)],
    ids=["empty", "filled by a stranger", "whole"],
)
def test_adoption_needs_a_volume_that_can_become_whole(conductor, base, volume, state):
    if volume is not None:
        base.add_volume(**volume)
    conductor.node.provision_state = states.MANAGEABLE
    conductor.call("do_provisioning_action", "adopt")
    assert (conductor.node.provision_state, len(base.volumes)) == (state, volume is not None)


def test_a_base_is_trusted_as_a_bmc_is(node, configure, tmp_path):
    configure("redfish", verify_ca=str(tmp_path))
    assert redfish_utils.parse_driver_info(node)["verify_ca"] == str(tmp_path)


def test_a_tenant_cannot_choose_an_interface_that_would_leave_the_volume(node):
    node.set_instance_info("deploy_interface", "direct")
    with pytest.raises(exception.IncompatibleInterface):
        driver_factory.check_and_update_node_interfaces(node)


def test_a_volume_that_other_interfaces_have_left_goes_at_the_next_poll(copying, base):
    copying.node.provision_state, copying.node.instance_info = states.AVAILABLE, {}
    copying.poll()
    assert (base.attached, base.is_on) == (None, False)


def test_a_conductors_default_interface_does_not_keep_it_from_starting(configure):
    configure(None, default_deploy_interface="direct")
    assert driver_factory.default_interface(hardware.BoardHardware(), "deploy") == "direct"


def test_the_interface_does_not_load_without_the_periodic_tasks(configure):
    configure(None, enabled_deploy_interfaces=["lostwax-board"])
    with pytest.raises(BadOption, match="must have lostwax beside"):
        hardware.BoardDeploy()
