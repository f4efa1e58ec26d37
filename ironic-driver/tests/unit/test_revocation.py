import pytest
from ironic.common import states

from lostwax_ironic.errors import ServiceUnreachable


@pytest.fixture
def undeployed_in_an_outage(copying, service):
    instance_info = copying.node.instance_info
    service.fail(ServiceUnreachable(url="http://service.test", reason="Connection refused"))
    copying.undeploy()
    copying.poll()
    copying.node.instance_info = instance_info
    return copying


def test_tear_down_does_not_need_the_service(undeployed_in_an_outage, bmc, published):
    assert undeployed_in_an_outage.node.provision_state == states.AVAILABLE
    assert undeployed_in_an_outage.phase == "revoking"
    assert not bmc.is_in_use
    assert not published()


def test_the_revocation_follows_when_the_service_is_back(undeployed_in_an_outage, service):
    assert service.states == ["streaming"]
    service.recover()
    undeployed_in_an_outage.poll()

    assert service.states == ["revoked"]
    assert undeployed_in_an_outage.phase == "revoked"


def test_a_late_revocation_spares_the_next_deployment(undeployed_in_an_outage, service):
    service.recover()
    undeployed_in_an_outage.deploy()
    undeployed_in_an_outage.poll()

    assert service.states == ["revoked", "new"]
