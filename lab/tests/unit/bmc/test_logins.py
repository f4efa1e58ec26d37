"""Basic authentication and sessions."""

import pytest
import requests
from sushy import ResetType
from sushy.auth import BasicAuth, SessionAuth, SessionOrBasicAuth
from sushy.exceptions import AccessError

from lostwax_lab.machine import firmware


@pytest.mark.parametrize("kind", [BasicAuth, SessionAuth, SessionOrBasicAuth])
def test_a_node_answers_to_its_own_login_alone(rack, kind):
    spec, other = rack.add(bmc_login=True), rack.add(bmc_login=True)
    assert rack.system(spec, kind(*spec.bmc_login)).name == spec.name
    for wrong in (other.bmc_login, (spec.name, "wrong")):
        with pytest.raises(AccessError):
            rack.system(spec, kind(*wrong))


def test_a_node_without_a_login_takes_any(rack):
    spec = rack.add()
    assert rack.system(spec, SessionOrBasicAuth("some", "thing")).name == spec.name


def test_a_session_ends_when_it_is_deleted(rack):
    spec = rack.add(bmc_login=True)
    system = rack.system(spec, auth := SessionAuth(*spec.bmc_login))
    token = {"X-Auth-Token": auth.get_session_key()}
    assert requests.get(rack.url + system.path, headers=token).ok
    auth.close()
    assert requests.get(rack.url + system.path, headers=token).status_code == 401


def test_an_update_needs_the_login_and_goes_to_its_node(rack, publish):
    rack.add()
    spec = rack.add(bmc_login=True)
    url = publish("bios.fd", firmware.build("2", spec.hardware))
    with pytest.raises(AccessError):
        rack.root().get_update_service().simple_update(url, [f"/redfish/v1/Systems/{spec.uuid}"])
    system = rack.system(spec, BasicAuth(*spec.bmc_login))
    system.root.get_update_service().simple_update(url)
    system.reset_system(ResetType.ON)
    assert firmware.version(spec) == "2"
