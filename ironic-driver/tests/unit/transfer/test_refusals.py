"""What is refused before anything moves."""

import pytest
from ironic.common import context, states

from lostwax_ironic.resources import Checkpoint


def refused(rack, words, step="migrate", **args):
    rack.ask(step, **args)
    assert words in rack.a.shown["error"]
    assert (rack.a.state, rack.a.shown["state"], rack.a.offs) == (states.ACTIVE, "failed", 0)
    assert not rack.a.node.maintenance
    assert not any(each.is_open for each in rack.images.all.values())


def test_a_vanish_instance_is_pointed_to_cold(rack):
    rack.deploy(policy="vanish")
    refused(rack, "use --cold")
    refused(rack, "snapshot --cold", "checkpoint", name="monday")


def test_an_unfinished_copy(rack):
    rack.deploy(is_whole=False)
    refused(rack, "still being filled")
    refused(rack, "still being filled", cold=True)


def test_destinations(resident):
    b = resident.b
    before = b.node
    for words, fields in {
        "is manageable, not available": {"provision_state": states.MANAGEABLE},
        "is in maintenance": {"maintenance": True},
        "is reserved for the instance": {"instance_uuid": b.uuid},
        "leased to another project": {"lessee": "other"},
        "the deploy interface direct": {"deploy_interface": "direct"},
        "the CPU architecture aarch64": {"properties": {"cpu_arch": "aarch64"}},
        "has a flat network": {"network_interface": "lostwax-flat"},
    }.items():
        b.set(**fields)
        refused(resident, words, destination=b.uuid)
        b.set(**{name: before[name] for name in fields})
    refused(resident, "There is no node nobody", destination="nobody")
    b.add_port("52:54:00:00:02:03")
    refused(resident, "has 2 tenant port(s), but the instance has 1", destination=b.uuid)
    refused(resident, "No available node is like this one")


@pytest.mark.parametrize("who", ["a", "b"])
def test_a_bmc_that_cannot_set_macs(resident, who):
    machine = getattr(resident, who)
    machine.is_mac_fixed = True
    refused(resident, f"The BMC of node {machine.node.name} cannot set the MAC address")
    resident.assert_stayed("failed")


def test_novas_instance_moves_only_for_nova(resident):
    resident.a.set(instance_info={**resident.a.node.instance_info, "nova_host_id": "compute"})
    refused(resident, "Nova owns the instance")
    resident.ask(nova=True)
    assert resident.b.bmc.is_on


def test_bad_values(resident):
    refused(resident, "must be true or false", cold="perhaps")
    refused(resident, "a whole number from 1 to 60000", downtime_ms=0)
    refused(resident, "The name must be", "snapshot", name="../x")
    refused(resident, "must not start with", "snapshot", name="cold-migration-1")
    refused(resident, "There is no checkpoint monday", "restore", name="monday")
    resident.a.set(driver_info={**resident.a.node.driver_info, "lostwax_ignore_devices": "gpu"})
    refused(resident, "driver_info/lostwax_ignore_devices has 'gpu'")


def test_an_argument_that_ironic_does_not_know_boots_no_agent(resident):
    steps = [{"interface": "deploy", "step": "lostwax_migrate", "args": {"warm": True}}]
    resident.call("do_node_service", resident.a, steps)
    resident.poll()
    resident.assert_stayed(None)
    assert "no other arguments than its own" in resident.a.node.last_error


def test_a_power_interface_that_would_let_ironic_power_the_instance_off(resident, configure):
    configure("conductor", poweroff_in_servicefail=True)
    resident.a.set(power_interface="redfish")
    refused(resident, "poweroff_in_servicefail")


def test_only_the_clouds_administrators_and_services_may_ask(resident):
    resident.a.set(owner="owner")
    everything = ["admin", "manager", "member", "reader"]
    for caller in (
        {"roles": everything, "project_id": "owner"},
        {"roles": everything, "project_id": "tenant"},
        {"roles": ["service"], "project_id": "owner"},
        {"roles": ["member", "reader"], "system_scope": "all"},
    ):
        for step in ("migrate", "checkpoint", "snapshot", "restore"):
            args = {} if step == "migrate" else {"name": "monday"}
            caller_context = context.RequestContext(overwrite=False, **caller)
            refused(resident, "Only the cloud's admin", step, caller=caller_context, **args)
    for roles in (everything, ["service"]):
        allowed = context.RequestContext(overwrite=False, roles=roles, system_scope="all")
        resident.ask("snapshot", caller=allowed, name="monday")
        assert resident.images.latest.is_open
        resident.abort()


def test_the_services_project_may_ask_only_where_ironic_elevates_it(resident, configure):
    def service_in(project):
        token = {"token": {"project": {"id": "1", "name": project}}}
        fields = {"project_id": "1", "project_name": project, "auth_token_info": token}
        return context.RequestContext(overwrite=False, roles=["service"], **fields)

    refused(resident, "Only the cloud's admin", caller=service_in("service"))
    configure(None, rbac_service_role_elevated_access=True)
    refused(resident, "Only the cloud's admin", caller=service_in("physics"))
    resident.ask("snapshot", caller=service_in("service"), name="monday")
    assert resident.images.latest.is_open


@pytest.mark.parametrize("owner", [None, "landlord"])
def test_a_lessees_instance_gives_way_to_no_checkpoint_but_its_projects_or_its_own(resident, owner):
    images = resident.images
    resident.a.set(owner="landlord")
    images.saved["theirs"] = Checkpoint("theirs", "long gone", owner=owner)
    refused(resident, "of another project", "restore", name="theirs")
    images.saved["own"] = Checkpoint("own", images.live()[0].id, owner=owner)
    resident.ask("restore", name="own")
    assert images.latest.is_open
