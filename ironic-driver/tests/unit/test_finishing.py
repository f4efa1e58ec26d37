import pytest
import sushy
from ironic import objects
from ironic.common import context, states

from lostwax_ironic import finishing
from lostwax_ironic.errors import NotFound, ServiceUnreachable

DOWN = ServiceUnreachable(url="http://service.test", reason="Connection refused")
BMC_DOWN = sushy.exceptions.ConnectionError(url="http://bmc.test", error="no route")


def test_the_hypervisor_is_released_last_and_once(copying, bmc, service, published):
    at_release = []
    service.api.release.side_effect = lambda _: at_release.append(
        (bmc.override, bmc.cd.inserted, published())
    )
    copying.poll()
    assert not at_release

    resets = bmc.system.reset_system.call_count
    service.complete()
    copying.poll()
    copying.poll()

    assert at_release == [(("Hdd", "Continuous"), False, [])]
    assert copying.phase == "complete"
    assert bmc.system.reset_system.call_count == resets


@pytest.mark.parametrize("step", ["boot device", "eject", "release"])
def test_a_failed_step_is_shown_and_repeated_after_a_pause(copying, bmc, service, later, step):
    call, error = {
        "boot device": (bmc.system.set_system_boot_options, BMC_DOWN),
        "eject": (bmc.cd.eject_media, BMC_DOWN),
        "release": (service.api.release, DOWN),
    }[step]
    works, call.side_effect = call.side_effect, error
    service.complete()
    copying.poll()
    assert "cannot leave yet" in copying.node.last_error
    assert service.api.release.called == (step == "release")

    call.side_effect = works
    copying.poll()
    assert copying.phase == "copying"

    later(finishing.RETRY_SECONDS)
    copying.poll()
    assert copying.phase == "complete"
    assert copying.node.last_error is None


def test_media_stay_while_the_bmc_ignores_the_new_boot_device(copying, bmc, service, published):
    bmc.system.set_system_boot_options.side_effect = None
    service.complete()
    copying.poll()

    assert "reports cdrom at every start" in copying.node.last_error
    assert bmc.cd.inserted
    assert published()
    service.api.release.assert_not_called()


def test_an_outage_never_fails_an_active_node(copying, bmc, service, later):
    service.fail(DOWN)
    copying.poll()
    later(100_000)
    copying.poll()

    assert copying.node.provision_state == states.ACTIVE
    assert bmc.cd.inserted


def test_a_deployment_revoked_after_completion_needs_no_release(copying, bmc, service):
    service.change(state="revoked", completed=True)
    copying.poll()

    assert bmc.override == ("Hdd", "Continuous")
    assert copying.phase == "complete"
    service.api.release.assert_not_called()


def test_a_half_filled_disk_never_becomes_the_boot_device(copying, bmc, service):
    service.change(state="revoked")
    copying.poll()

    assert "revoked" in copying.node.last_error
    assert bmc.override == ("Cd", "Continuous")


def test_a_lost_deployment_is_shown(copying, service):
    service.api.deployment.side_effect = NotFound(action="show it", reason="unknown")
    copying.poll()
    assert "no longer has deployment" in copying.node.last_error


def test_the_hypervisors_error_is_shown_until_it_is_gone(copying, service):
    service.change(error="disk write failed")
    copying.poll()
    assert "disk write failed" in copying.node.last_error

    service.change(error=None)
    copying.poll()
    assert copying.node.last_error is None


def test_a_panic_outlasts_power_syncs_and_is_logged_once(copying, service, caplog):
    service.change(error="internal error at fill.rs:1")
    for _ in range(3):
        copying.node.last_error = None
        copying.poll()
        assert "internal error at fill.rs:1. The copy resumes" in copying.node.last_error

    history = objects.NodeHistory.list_by_node_id(context.get_admin_context(), copying.node.id)
    assert sum("internal error" in entry.event for entry in history) == 1
    assert (
        sum("internal error" in it.message for it in caplog.records if it.levelname == "ERROR") == 1
    )
    assert copying.node.provision_state == states.ACTIVE


@pytest.mark.parametrize("polls_before", [0, 1])
def test_a_panic_on_a_whole_disk_is_shown_too(copying, bmc, service, polls_before):
    service.complete()
    for _ in range(polls_before):
        copying.poll()
    service.change(error="internal error")
    copying.poll()

    assert "internal error. The disk is whole" in copying.node.last_error
    assert bmc.override == ("Hdd", "Continuous")


def test_a_released_hypervisor_is_not_watched_for_ever(copying, service, later):
    service.complete()
    copying.poll()
    later(finishing.LEAVING_SECONDS)
    service.api.deployment.reset_mock()
    copying.poll()
    service.api.deployment.assert_not_called()


def test_someone_elses_error_stays(copying, service):
    copying.node.last_error = "The console did not start"
    service.complete()
    copying.poll()
    assert copying.node.last_error == "The console did not start"


def test_a_node_in_maintenance_is_left_alone(copying, bmc, service):
    copying.node.maintenance = True
    service.complete()
    copying.poll()
    assert bmc.cd.inserted
