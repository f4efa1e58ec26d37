import pytest
import sushy
from ironic.common import states
from ironic.db import api as db_api

from lostwax_ironic.client import Hypervisor, Image
from lostwax_ironic.errors import NotFound, ServiceUnreachable

DOWN = ServiceUnreachable(url="http://service.test", reason="Connection refused")


@pytest.fixture
def importing(conductor, service):
    service.api.import_image.side_effect = lambda name, *_: Image(name, "importing")
    service.api.image.return_value = Image("disk", "importing")
    conductor.deploy()
    return conductor


def test_an_import_holds_neither_a_lock_nor_power(importing, bmc, service):
    importing.poll()

    assert importing.node.provision_state == states.DEPLOYWAIT
    assert importing.node.reservation is None
    assert not bmc.is_on
    assert not service.deployments


def test_a_finished_import_leads_to_the_boot_and_no_further(importing, bmc, service):
    service.api.image.return_value = Image("disk", "ready")
    importing.poll()
    importing.poll()

    assert importing.node.provision_state == states.DEPLOYWAIT
    assert importing.node.deploy_step["step"] == "deploy"
    assert bmc.is_on


def test_a_node_powered_on_during_the_import_is_restarted(importing, bmc, service):
    bmc.system.reset_system(sushy.ResetType.ON)
    service.api.image.return_value = Image("disk", "ready")
    importing.poll()

    resets = [call.args[0].value for call in bmc.system.reset_system.call_args_list]
    assert resets == ["On", "ForceOff", "On"]


def test_a_failed_import_gives_its_cause(importing, service):
    service.api.image.return_value = Image("disk", "failed", "the checksum differs")
    importing.poll()

    assert importing.node.provision_state == states.DEPLOYFAIL
    assert "the checksum differs" in importing.node.last_error


def test_an_import_that_the_service_forgot_restarts_with_the_old_deadline(
    importing, service, later
):
    service.api.image.return_value = None
    later(3000)
    importing.poll()
    assert service.api.import_image.call_count == 2
    assert importing.node.deploy_step["step"] == "import_image"

    later(601)
    importing.poll()
    assert "import_timeout" in importing.node.last_error


def test_tear_down_works_during_an_import(importing):
    importing.undeploy()
    assert importing.node.provision_state == states.AVAILABLE


def test_the_node_is_active_once_the_os_runs_and_keeps_its_media(booting, bmc, service):
    service.change(state="streaming", hypervisor=Hypervisor("loader"))
    booting.poll()
    assert booting.node.provision_state == states.DEPLOYWAIT

    service.boot_os()
    booting.poll()
    assert booting.node.provision_state == states.ACTIVE
    assert booting.node.last_error is None
    assert bmc.cd.inserted
    assert bmc.override == ("Cd", "Continuous")


def test_the_hypervisors_error_fails_revokes_and_ejects(booting, bmc, service, published):
    service.change(error="the disk is too small")
    booting.poll()

    assert booting.node.provision_state == states.DEPLOYFAIL
    assert booting.node.last_error == "The hypervisor stopped: the disk is too small"
    assert service.states == ["revoked"]
    assert not bmc.is_in_use
    assert not published()


def test_silence_fails_the_node_after_the_contact_timeout(booting, later):
    later(800)
    booting.poll()
    assert booting.node.provision_state == states.DEPLOYWAIT

    later(101)
    booting.poll()
    assert booting.node.provision_state == states.DEPLOYFAIL
    assert "never heard" in booting.node.last_error


def test_each_outage_has_its_own_time_limit(booting, service, later):
    for _ in range(2):
        service.fail(DOWN)
        booting.poll()
        later(100)
        booting.poll()
        service.recover()
        booting.poll()
    assert booting.node.provision_state == states.DEPLOYWAIT

    service.fail(DOWN)
    booting.poll()
    later(121)
    booting.poll()
    assert booting.node.provision_state == states.DEPLOYFAIL
    assert "Connection refused" in booting.node.last_error


def test_a_deleted_deployment_fails_the_node(booting, service):
    service.api.deployment.side_effect = NotFound(action="show it", reason="no such deployment")
    booting.poll()
    assert "no such deployment" in booting.node.last_error


def test_another_interfaces_wait_is_left_alone(booting, service):
    service.boot_os()
    booting.node.deploy_step = {"interface": "bios", "step": "apply_configuration"}
    booting.poll()
    assert booting.node.provision_state == states.DEPLOYWAIT


def test_a_node_that_moved_on_during_the_look_is_left_alone(booting, service):
    service.change(error="no supported disk")

    def look_while_the_node_is_undeployed(id_):
        db_api.get_instance().update_node(booting.node.id, {"provision_state": states.AVAILABLE})
        return service.deployments[id_]

    service.api.deployment.side_effect = look_while_the_node_is_undeployed
    booting.poll()

    assert booting.node.provision_state == states.AVAILABLE
    assert booting.node.last_error is None
