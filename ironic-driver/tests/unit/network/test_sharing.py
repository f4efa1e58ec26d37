"""A management NIC that the instance has too."""

from unittest import mock

import pytest
from ironic.common import context, exception, states
from ironic.conductor import task_manager

from lostwax_ironic import iso

SHARED = {"lostwax_share_nic": "true"}


@pytest.mark.parametrize("interface", ["flat", "lostwax-flat"])
def test_the_vif_has_the_management_port_and_the_hypervisor_no_port(
    conductor, cabled, attach, neutron
):
    conductor.node.driver_info = {**conductor.node.driver_info, **SHARED}
    attach(port_uuid=cabled.management.uuid)
    with mock.patch.object(iso, "build", autospec=True, return_value=b"an ISO") as build:
        conductor.deploy()
    assert conductor.node.provision_state == states.DEPLOYWAIT, conductor.node.last_error
    assert neutron.networks_of() == ["tenant"]
    assert build.call_args.args[1].endswith("address = dhcp\nshare = yes\n")


@pytest.mark.parametrize(
    ("interface", "change", "words"),
    [
        ("lostwax-neutron", {}, "on the network interface lostwax-neutron"),
        ("neutron", {}, "on the network interface neutron"),
        ("noop", {"lostwax_policy": "resident"}, "resident or fenced"),
        ("noop", {"lostwax_require_fence": True}, "resident or fenced"),
    ],
)
def test_what_cannot_share_is_refused_by_name(node, cabled, service, change, words):
    node.driver_info = {**node.driver_info, **SHARED, **change}
    node.save()
    with (
        task_manager.acquire(context.get_admin_context(), node.uuid) as task,
        pytest.raises(exception.InvalidParameterValue, match=words),
    ):
        task.driver.deploy.validate(task)
