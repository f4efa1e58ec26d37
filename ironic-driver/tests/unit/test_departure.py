import pytest
from ironic.common import states

from lostwax_ironic import client, departure, finishing
from lostwax_ironic.errors import ServiceUnreachable

DOWN = ServiceUnreachable(url="http://service.test", reason="Connection refused")


@pytest.fixture
def released(copying, service):
    service.complete()
    copying.poll()
    copying.poll()
    assert (copying.phase, service.states) == ("complete", ["complete"])
    return copying


@pytest.mark.parametrize("state", [states.ACTIVE, states.RESCUE])
def test_the_key_dies_with_the_power(released, service, state):
    released.node.power_state, released.node.provision_state = states.POWER_OFF, state
    released.node.maintenance = True
    released.poll()
    assert service.states == ["revoked"]


def test_the_key_dies_when_the_hypervisor_falls_silent(released, service):
    service.change(hypervisor=client.Hypervisor("os", departure.SILENCE_SECONDS + 1))
    released.poll()
    assert service.states == ["revoked"]


def test_the_key_dies_when_the_watch_ends_even_after_an_outage(released, service, later):
    service.fail(DOWN)
    later(finishing.LEAVING_SECONDS)
    released.poll()
    service.recover()
    released.poll()
    assert service.states == ["revoked"]

    service.api.reset_mock()
    released.poll()
    service.api.deployments_of.assert_not_called()


def test_a_copy_that_is_switched_off_keeps_its_key(copying, service, later):
    copying.node.power_state = states.POWER_OFF
    later(finishing.LEAVING_SECONDS)
    copying.poll()
    assert service.states == ["streaming"]
