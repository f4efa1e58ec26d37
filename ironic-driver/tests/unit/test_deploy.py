import base64
import gzip
import logging
from unittest import mock

import oslo_messaging
import pytest
import sushy
from ironic.common import exception, states
from ironic.conductor import task_manager
from ironic.drivers.modules import agent_client, image_utils

from lostwax_ironic import client
from lostwax_ironic.errors import ServiceRefused, ServiceUnreachable
from lostwax_ironic.options import MODERATION_LIMITS

DOWN = ServiceUnreachable(url="http://service.test", reason="Connection refused")


def test_deploying_starts_the_hypervisor_from_persistent_media(booting, bmc, service, published):
    (media,) = published()
    assert bmc.cd.image == f"http://conductor.test/lostwax/{media.name}"
    assert f"key = {service.key}\n".encode() in media.read_bytes()
    assert bmc.override == ("Cd", "Continuous")
    assert bmc.is_on
    assert [booting.node.driver_internal_info["lostwax_deployment"]] == list(service.deployments)


def test_the_deployment_gets_what_the_node_asks_for(conductor, node, service):
    drive = bytes(510) + b"\x55\xaa"
    node.properties = {"root_device": {"serial": "s1"}}
    node.set_instance_info("lostwax_background_copy", "false")

    conductor.deploy(configdrive=base64.b64encode(gzip.compress(drive)).decode())

    service.api.create_deployment.assert_called_once_with(
        image=service.api.import_image.call_args.args[0],
        owner="ironic",
        creator=mock.ANY,
        fence=None,
        node=node.uuid,
        config_drive=drive,
        root_device={"serial": "s== s1"},
        policy={
            **dict.fromkeys(MODERATION_LIMITS),
            "background_copy": False,
            "boot_profile": True,
            "policy": "vanish",
        },
    )


def test_an_image_with_large_sectors_gets_a_config_drive_to_match(conductor, service):
    service.api.image.return_value = client.Image("image", "ready", sector_size=4096)
    conductor.deploy(configdrive={"meta_data": {}})

    drive = service.api.create_deployment.call_args.kwargs["config_drive"]
    assert int.from_bytes(drive[11:13], "little") == 4096


def test_neither_key_nor_media_url_reaches_a_log_or_the_node(conductor, service, published, caplog):
    caplog.set_level(logging.DEBUG)
    conductor.deploy()

    (media,) = published()
    assert "Inserted boot media" in caplog.text
    for secret in (service.key, media.name):
        assert secret not in caplog.text
        assert secret not in str(conductor.node.as_dict())


def test_an_invalid_node_is_refused_before_it_is_touched(conductor, node, bmc):
    node.properties = {"root_device": {"name": "/dev/sda"}}
    with pytest.raises(oslo_messaging.ExpectedException) as raised:
        conductor.deploy()

    assert "root device hint 'name'" in str(raised.value.exc_info[1])
    bmc.system.reset_system.assert_not_called()


def test_a_failure_in_the_step_revokes_and_keeps_its_cause(conductor, bmc, service, published):
    bmc.cd.insert_media.side_effect = sushy.exceptions.ConnectionError(url="bmc", error="no route")
    conductor.deploy()

    assert conductor.node.provision_state == states.DEPLOYFAIL
    assert "Cannot insert the boot media" in conductor.node.last_error
    assert "no route" in conductor.node.last_error
    assert service.states == ["revoked"]
    assert not published()


def test_a_refusal_by_the_service_is_not_retried(conductor, service):
    service.api.create_deployment.side_effect = ServiceRefused(action="do it", reason="no ESP")
    conductor.deploy()

    assert "no ESP" in conductor.node.last_error
    service.api.create_deployment.assert_called_once()


def test_a_deployment_whose_answer_was_lost_is_revoked(conductor, service):
    create = service.api.create_deployment.side_effect

    def lose_the_answer(**fields):
        create(**fields)
        service.recover()
        raise DOWN

    service.api.create_deployment.side_effect = lose_the_answer
    conductor.deploy()

    assert conductor.node.provision_state == states.DEPLOYWAIT
    assert service.states == ["revoked", "new"]


def test_a_step_gives_up_on_a_service_that_stays_down(conductor, service, bmc, configure):
    configure("lostwax", outage_timeout=0)
    service.fail(DOWN)
    conductor.deploy()

    assert conductor.node.provision_state == states.DEPLOYFAIL
    assert "Cannot reach the image service" in conductor.node.last_error
    assert not bmc.is_on


def test_rebuilding_revokes_the_old_deployment_and_replaces_the_media(copying, service, published):
    old = published()
    copying.deploy(rebuild=True)

    assert copying.node.provision_state == states.DEPLOYWAIT
    assert service.states == ["revoked", "new"]
    assert len(published()) == 1
    assert published() != old


@pytest.mark.parametrize("moment", ["booting", "copying", "complete", "failed"])
def test_tear_down_works_at_any_point(booting, bmc, service, published, moment):
    if moment == "failed":
        service.change(error="no supported disk")
    elif moment != "booting":
        service.boot_os()
    booting.poll()
    if moment == "complete":
        service.complete()
        booting.poll()
    instance_info = booting.node.instance_info

    booting.undeploy()

    assert booting.node.provision_state == states.AVAILABLE
    assert service.states == ["revoked"]
    assert not bmc.is_in_use
    assert not published()
    assert not [name for name in booting.node.driver_internal_info if "lostwax" in name]

    booting.node.instance_info = instance_info
    booting.deploy()
    service.boot_os()
    booting.poll()
    assert booting.node.provision_state == states.ACTIVE


def test_aborting_revokes_and_ejects(booting, bmc, service):
    booting.call("do_provisioning_action", "abort")

    assert booting.node.provision_state == states.DEPLOYFAIL
    assert service.states == ["revoked"]
    assert not bmc.is_in_use


def test_a_step_that_died_with_its_conductor_is_cleaned_up(booting, bmc, service, published):
    booting.node.provision_state = states.DEPLOYFAIL
    booting.node.last_error = "The conductor was restarted"
    booting.poll()

    assert service.states == ["revoked"]
    assert not bmc.is_in_use
    assert not published()
    assert booting.node.last_error == "The conductor was restarted"


def test_media_survive_power_cycles_and_take_over(copying, bmc, published):
    url = bmc.cd.image
    for state in (states.REBOOT, states.POWER_OFF, states.POWER_ON):
        copying.call("change_node_power_state", state)
    resets = bmc.system.reset_system.call_count
    with task_manager.acquire(copying.node._context, copying.node.uuid) as task:
        copying.manager._do_takeover(task)
    copying.poll()

    assert bmc.cd.image == url
    assert bmc.override == ("Cd", "Continuous")
    assert len(published()) == 1
    assert bmc.is_on
    assert bmc.system.reset_system.call_count == resets


def test_service_steps_in_the_agent_leave_a_copying_instance_running(copying, bmc):
    resets = bmc.system.reset_system.call_count
    copying.call("do_node_service", [{"interface": "deploy", "step": "burnin_cpu"}])

    assert "still being filled" in copying.node.last_error
    copying.call("do_provisioning_action", "abort")
    assert copying.node.provision_state == states.ACTIVE
    assert bmc.cd.inserted
    assert bmc.system.reset_system.call_count == resets


def test_a_heartbeat_cannot_advance_our_steps(booting):
    with (
        task_manager.acquire(booting.node._context, booting.node.uuid, shared=True) as task,
        mock.patch.object(agent_client, "get_client", autospec=True) as agent,
    ):
        task.driver.deploy.heartbeat(task, "https://agent.test", "13.0")

    booting.node.refresh()
    agent.assert_not_called()
    assert booting.node.provision_state == states.DEPLOYWAIT


def test_tear_down_mid_copy_has_the_agent_erase_the_disks(copying, bmc):
    node = copying.node
    node.automated_clean = True
    node.driver_info = {**node.driver_info, "deploy_iso": "http://images.test/agent.iso"}
    erase = {"interface": "deploy", "step": "erase_devices", "priority": 10}
    agent = mock.create_autospec(agent_client.AgentClient, instance=True)
    agent.get_clean_steps.return_value = {
        "command_result": {"hardware_manager_version": {}, "clean_steps": {"generic": [erase]}}
    }
    agent.execute_clean_step.return_value = {"command_status": "RUNNING"}

    with (
        mock.patch.object(image_utils, "prepare_deploy_iso", autospec=True, return_value="agent"),
        mock.patch.object(agent_client, "get_client", autospec=True, return_value=agent),
        mock.patch("ironic.drivers.modules.deploy_utils.get_ironic_api_url", autospec=True),
    ):
        copying.undeploy()
        assert node.provision_state == states.CLEANWAIT, node.last_error
        assert bmc.cd.image == "agent"
        with task_manager.acquire(node._context, node.uuid, shared=True) as task:
            task.driver.deploy.heartbeat(task, "https://agent.test", "13.0")

    assert agent.execute_clean_step.call_args.args[0]["step"] == "erase_devices"


def test_a_missing_token_fails_validation(task, configure):
    task.driver.deploy.validate(task)
    configure("lostwax", api_token=None)
    with pytest.raises(exception.InvalidParameterValue, match="api_token"):
        task.driver.deploy.validate(task)


def test_an_unexpected_error_does_not_escape_a_periodic_task(booting, service, caplog):
    service.api.deployment.side_effect = ZeroDivisionError
    booting.poll()

    assert "ZeroDivisionError" in caplog.text
    assert booting.node.provision_state == states.DEPLOYWAIT


@pytest.mark.parametrize("interface", ["lostwax", "autodetect", "direct"])
@pytest.mark.parametrize("field", ["driver_info", "instance_info"])
def test_a_server_refuses_offloaded_tables(conductor, interface, field):
    conductor.node.deploy_interface = interface
    conductor.node[field] = conductor.node[field] | {"lostwax_tables_quota_mb": 1024}
    with pytest.raises(oslo_messaging.ExpectedException) as refusal:
        conductor.deploy()
    assert "use a board or a VM slot" in str(refusal.value.exc_info[1])
