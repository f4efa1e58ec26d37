from unittest import mock

import pytest
from ironic import objects
from ironic.common import context, states
from ironic.drivers.modules.inspector import agent
from ironic.drivers.modules.redfish import inspect as redfish_inspect

from lostwax_ironic import check, client, inspection, orphans
from lostwax_ironic.errors import ServiceUnreachable

MAC = "52:54:00:00:00:01"
ALARM = client.Part("alarm", MAC)
GOOD = client.Check(supported=True, reasons=(), parts=(ALARM,))
BAD = client.Check(
    supported=False,
    reasons=("no AMD-V",),
    parts=(client.Part("cpu", "AMD-V", "no AMD-V"), client.Part("nic", "1022:2000", "odd"), ALARM),
)


@pytest.fixture
def stock():
    """The inspection that follows the check."""
    interface = redfish_inspect.RedfishInspect
    with mock.patch.object(interface, "inspect_hardware", autospec=True) as inspect:
        inspect.return_value = states.MANAGEABLE
        yield inspect


@pytest.fixture
def managed(conductor, stock):
    node = conductor.node
    node.provision_state, node.inspect_interface = states.MANAGEABLE, "lostwax"
    objects.Trait(context.get_admin_context(), node_id=node.id, trait="CUSTOM_GPU").create()
    return conductor


def inspect(conductor, service, **outcome):
    conductor.call("inspect_hardware")
    conductor.poll()
    assert conductor.node.provision_state == states.INSPECTWAIT, conductor.node.last_error
    if outcome:
        service.change(**outcome)
        conductor.poll()


def traits(conductor):
    return set(conductor.node.traits.get_trait_names())


def test_traits_and_the_obstacle_follow_the_last_report(managed, service, bmc, published, stock):
    inspect(managed, service)
    assert bmc.is_on
    assert b"mode = check" in published()[0].read_bytes()
    stock.assert_not_called()

    service.change(state="revoked", check=GOOD)
    managed.poll()
    assert managed.node.provision_state == states.MANAGEABLE, managed.node.last_error
    assert traits(managed) == {"CUSTOM_GPU", inspection.STREAMS, inspection.SLEEPS}
    assert inspection.obstacle(managed.node) is None
    assert (stock.call_count, bmc.is_in_use, published(), service.states) == (1, False, [], [])

    inspect(managed, service, state="revoked", check=BAD)
    assert traits(managed) == {"CUSTOM_GPU"}
    assert managed.node.properties[inspection.PROPERTY] == {
        "supported": False,
        "reasons": ["no AMD-V"],
        "unsupported_parts": ["nic 1022:2000: odd"],
        "management_mac": MAC,
    }
    assert "no AMD-V" in str(inspection.obstacle(managed.node))


def test_the_management_nic_outlasts_pxe_enabled(managed, service, published):
    inspect(managed, service, state="revoked", check=GOOD)
    port = objects.Port.get_by_address(context.get_admin_context(), MAC)
    port.pxe_enabled = False
    port.save()
    inspect(managed, service)
    assert MAC.encode() in published()[0].read_bytes()


def test_the_agent_follows_in_the_same_inspection(managed, service):
    managed.node.inspect_interface = "lostwax-agent"
    managed.node.driver_info |= {"deploy_iso": "http://images.test/agent.iso"}
    with mock.patch.object(agent.AgentInspect, "inspect_hardware", autospec=True) as stock:
        stock.return_value = states.INSPECTWAIT
        inspect(managed, service, state="revoked", check=GOOD)
        managed.poll()
    assert (stock.call_count, managed.node.provision_state) == (1, states.INSPECTWAIT)
    assert inspection.STREAMS in traits(managed)


def test_a_node_that_sends_no_report_cannot_stream(managed, service, later):
    inspect(managed, service)
    later(901)
    managed.poll()
    assert managed.node.provision_state == states.MANAGEABLE
    assert "no report within 900 s" in str(inspection.obstacle(managed.node))


def test_a_node_that_cannot_boot_the_check_is_still_inspected(managed, bmc, stock):
    managed.node.properties = {"capabilities": "boot_mode:bios"}
    managed.call("inspect_hardware")
    shown = managed.node.properties[inspection.PROPERTY]
    assert shown["supported"] is None
    assert "BIOS" in shown["reasons"][0]
    assert (stock.call_count, bmc.is_in_use) == (1, False)
    assert inspection.obstacle(managed.node) is None


def test_an_abort_during_an_outage_is_made_up_for(managed, service, bmc, later):
    inspect(managed, service)
    service.api.delete.side_effect = ServiceUnreachable(url="http://service.test", reason="down")
    managed.call("do_provisioning_action", "abort")
    assert managed.node.provision_state == states.INSPECTFAIL
    assert not bmc.is_in_use

    service.api.delete.side_effect = service.deployments.pop
    later(check.RETRY_SECONDS)
    managed.poll()
    assert service.states == []
    assert inspection.PROPERTY not in managed.node.properties


def test_a_check_that_crashes_fails_the_inspection(managed, service, bmc):
    inspect(managed, service, error="internal error")
    assert managed.node.provision_state == states.INSPECTFAIL
    assert "internal error" in managed.node.last_error
    assert (bmc.is_in_use, service.states) == (False, [])


def test_a_running_check_is_no_orphan(managed, service, later, configure):
    configure("lostwax", contact_timeout=10**6)
    inspect(managed, service)
    assert service.api.create_check.call_args.args == (managed.node.uuid, orphans.creator())
    service.change(node=managed.node.uuid, creator=orphans.creator())
    service.api.live_deployments.side_effect = lambda: list(service.deployments.values())
    for _ in range(2):
        managed.poll()
        later(10**5)
    assert service.states == ["new"]
