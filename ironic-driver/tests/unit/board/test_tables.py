"""Who can give a board's instance offloaded tables, and what its base is told."""

import json

import pytest
from ironic import objects
from ironic.common import context, exception, states
from oslo_messaging.rpc.dispatcher import ExpectedException

KEY, MIB = "lostwax_tables_quota_mb", 2**20
EVERYTHING = ["admin", "manager", "member", "reader"]
ADMIN = {"roles": EVERYTHING, "system_scope": "all"}
NOVA = {"roles": ["service"], "project_id": "services"}
TENANT = {"roles": EVERYTHING, "project_id": "tenant"}
FLAVOR = {"capabilities": json.dumps({KEY: ">= 1024"})}


def deploy(conductor, who, *, rebuild=False, **info):
    node = conductor.node
    node.instance_info = node.instance_info | info
    node.save()
    caller = context.RequestContext(overwrite=False, **who)
    conductor.manager.do_node_deploy(caller, node.uuid, rebuild=rebuild)
    node.refresh()


def refusal(conductor, who, **info):
    with pytest.raises(ExpectedException) as raised:
        deploy(conductor, who, **info)
    assert isinstance(raised.value.exc_info[1], exception.InstanceDeployFailure)
    return str(raised.value.exc_info[1])


def give(conductor, megabytes):
    conductor.node.driver_info = conductor.node.driver_info | {KEY: megabytes}


def quota(base):
    return base.volume["modules"].get("tables", {"QuotaBytes": 0})["QuotaBytes"] // MIB


def shown(conductor):
    return conductor.node.properties["lostwax_status"]["settings"].get("tables_quota_mb")


def finish(conductor, service):
    service.boot_os()
    conductor.poll()
    service.change(state="revoked", completed=True)
    conductor.poll()
    assert conductor.node.properties["lostwax_status"]["state"] == "done"


@pytest.fixture
def offering(conductor):
    conductor.node.properties = {"capabilities": f"boot_mode:uefi,{KEY}:4096"}
    return conductor


def test_a_node_that_offers_tables_gives_none_unasked(offering, base, service):
    deploy(offering, ADMIN)
    finish(offering, service)
    assert (base.volume["modules"], shown(offering)) == ({}, None)


@pytest.mark.parametrize(
    ("who", "of_node", "info", "megabytes", "source"),
    [
        (TENANT, "512", {}, 512, "node"),
        (NOVA, 512, FLAVOR, 1024, "flavor"),
        (NOVA, 8192, FLAVOR, 8192, "node"),
        (ADMIN, None, FLAVOR | {KEY: "256"}, 256, "instance"),
    ],
)
def test_the_larger_quota_holds(offering, base, service, who, of_node, info, megabytes, source):
    give(offering, of_node)
    deploy(offering, who, **info)
    assert base.volume["modules"] == {"tables": {"QuotaBytes": megabytes * MIB}}
    finish(offering, service)
    assert shown(offering) == {"value": megabytes, "source": source, "fixed": True}


@pytest.mark.parametrize(
    ("who", "info", "words"),
    [
        (TENANT, {KEY: 1}, "only the cloud's administrators"),
        (TENANT, FLAVOR, "only the cloud's administrators"),
        (NOVA, {KEY: 4097}, "asks for 4097 MiB, but the node offers 4096"),
        (ADMIN, {KEY: "1G"}, "is '1G', but must be a whole number"),
    ],
)
def test_a_request_is_refused_by_name(offering, base, who, info, words):
    assert words in refusal(offering, who, **info)
    assert base.volumes == {}


def test_a_node_offers_nothing_by_default(conductor):
    assert "the node offers 0" in refusal(conductor, NOVA, **FLAVOR)


def test_a_trait_is_refused_since_an_image_can_bring_it(offering):
    trait = "CUSTOM_LOSTWAX_TABLES_QUOTA_MB_1024"
    objects.TraitList.create(context.get_admin_context(), offering.node.id, [trait])
    assert "a tenant's image can ask for a trait" in refusal(offering, NOVA, traits=[trait])


@pytest.mark.parametrize(("info", "megabytes"), [({}, 0), (FLAVOR, 1024)])
def test_a_later_edit_counts_for_nothing_even_if_nova_rebuilds(
    offering, base, service, info, megabytes
):
    deploy(offering, NOVA, **info)
    finish(offering, service)
    old = base.attached
    offering.node.set_instance_info(KEY, 4096)
    # As after a migration to a node that offers none.
    offering.node.properties = offering.node.properties | {"capabilities": ""}
    offering.poll()
    assert quota(base) == megabytes
    deploy(offering, NOVA, rebuild=True)
    assert (old in base.volumes, quota(base)) == (False, megabytes)


def test_the_next_instance_inherits_nothing(offering, base, service):
    image = offering.node.instance_info
    deploy(offering, NOVA, **FLAVOR)
    finish(offering, service)
    offering.undeploy()
    assert (base.volumes, offering.node.driver_internal_info.get("lostwax_tables")) == ({}, None)
    deploy(offering, TENANT, **image)
    assert quota(base) == 0


def test_the_operators_change_reaches_a_running_instance(copying, base, service):
    finish(copying, service)
    for megabytes in (512, 2048, 0):
        give(copying, megabytes)
        copying.poll()
        assert (quota(base), (shown(copying) or {"value": 0})["value"]) == (megabytes, megabytes)
    assert copying.node.properties["lostwax_status"]["state"] == "done"


@pytest.mark.parametrize(
    ("value", "trouble", "words"),
    [("lots", None, "is 'lots'"), (64, "is_full", "0 B left"), (64, "is_down", "Cannot reach")],
)
def test_a_change_that_fails_is_named_and_tried_again(
    copying, base, service, later, value, trouble, words
):
    finish(copying, service)
    if trouble:
        setattr(base, trouble, True)
    give(copying, value)
    copying.poll()
    assert words in copying.node.last_error
    assert (quota(base), shown(copying)) == (0, None)

    base.is_full = base.is_down = False
    give(copying, 64)
    later(60)
    copying.poll()
    assert (quota(base), copying.node.last_error) == (64, None)


def test_a_slip_does_not_hold_up_the_copys_end(copying, service):
    give(copying, "lots")
    copying.poll()
    service.complete()
    copying.poll()
    assert copying.phase == "complete"


def test_an_adopted_instance_keeps_its_quota(conductor, base):
    base.add_volume(modules={"tables": {"QuotaBytes": 300 * MIB}})
    give(conductor, 100)
    conductor.node.provision_state = states.MANAGEABLE
    conductor.call("do_provisioning_action", "adopt")
    conductor.poll()
    assert quota(base) == 300
    deploy(conductor, TENANT, rebuild=True)
    assert (base.volume["config"] is not None, quota(base)) == (True, 300)
