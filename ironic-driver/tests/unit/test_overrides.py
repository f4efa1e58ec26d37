"""What each role may do through Ironic's own API and policy engine, with and without our files."""

import shutil
from importlib import resources
from unittest import mock

import pytest
import webob
from ironic import objects
from ironic.common import context, policy, states
from ironic.conductor import rpcapi
from ironic.db import api as db_api

RANKS = ["admin", "manager", "member", "reader"]
STATUS = {"state": "copying"}


def persona(rank, **scope):
    """Keystone gives a role the ones below it."""
    return {"X-Roles": ",".join(RANKS[RANKS.index(rank) :]), **scope}


PEOPLE = {
    **{
        f"system-{rank}": persona(rank, **{"OpenStack-System-Scope": "all"})
        for rank in ("admin", "member", "reader")
    },
    "system-service": {"X-Roles": "service", "OpenStack-System-Scope": "all"},
    "service": {"X-Roles": "service", "X-Project-Id": "nova", "X-Project-Name": "service"},
    **{
        f"{project}-{rank}": persona(rank, **{"X-Project-Id": project})
        for project in ("owner", "lessee")
        for rank in RANKS
    },
    "stranger": persona("admin", **{"X-Project-Id": "other"}),
}


def down_to(project, rank):
    return {f"{project}-{each}" for each in RANKS[: RANKS.index(rank) + 1]}


def patch(path, value, of="nodes/{node}"):
    return "PATCH", of, [{"op": "add", "path": path, "value": value}]


OPERATORS = {"system-admin", "system-member", "system-service", "service"}
READERS = set(PEOPLE) - {"stranger"}
MEMBERS = OPERATORS | down_to("owner", "member") | down_to("lessee", "member")
DEPLOYERS = OPERATORS | down_to("owner", "member") | down_to("lessee", "manager")
OWNER_MEMBERS = OPERATORS | down_to("owner", "member")
OWNER_MANAGERS = OPERATORS | down_to("owner", "manager")
SYSTEM_MAKERS = {"system-admin", "system-service"}
PORT_MAKERS = SYSTEM_MAKERS | down_to("owner", "manager")
STEPS = [{"interface": "deploy", "step": "hold"}]
MEDIA = {"device_type": "cdrom", "image_url": "http://images.test/a.iso"}
PROVISION = "nodes/{node}/states/provision"

# The request, who may make it by default, and who may with lostwax.yaml.
CALLS = {
    "list media": (("GET", "nodes/{node}/vmedia", None), READERS, OPERATORS),
    "attach media": (("POST", "nodes/{node}/vmedia", MEDIA), MEMBERS, OPERATORS),
    "detach media": (("DELETE", "nodes/{node}/vmedia", None), MEMBERS, OPERATORS),
    "boot device": (
        ("PUT", "nodes/{node}/management/boot_device", {"boot_device": "disk"}),
        OWNER_MANAGERS,
        OPERATORS,
    ),
    "boot mode": (("PUT", "nodes/{node}/states/boot_mode", {"target": "bios"}), MEMBERS, OPERATORS),
    "secure boot": (
        ("PUT", "nodes/{node}/states/secure_boot", {"target": True}),
        MEMBERS,
        OPERATORS,
    ),
    "maintenance": (("PUT", "nodes/{node}/maintenance", {}), DEPLOYERS, OPERATORS),
    "end maintenance": (("DELETE", "nodes/{node}/maintenance", None), DEPLOYERS, OPERATORS),
    "patch maintenance": (patch("/maintenance", True), MEMBERS, OPERATORS),
    "extra": (patch("/extra/note", "mine"), MEMBERS, MEMBERS),
    "service steps": (
        ("PUT", PROVISION, {"target": "service", "service_steps": STEPS}),
        DEPLOYERS,
        OPERATORS,
    ),
    "runbook": (
        ("POST", "runbooks", {"name": "CUSTOM_MINE", "steps": [STEPS[0] | {"order": 1}]}),
        OPERATORS | down_to("owner", "manager") | down_to("lessee", "manager") | {"stranger"},
        OPERATORS,
    ),
    "driver_info": (patch("/driver_info/lostwax_fixed_settings", ""), OWNER_MEMBERS, OPERATORS),
    "lessee": (patch("/lessee", "victim"), OWNER_MEMBERS, OPERATORS),
    "forge status": (patch("/properties/lostwax_status", {}), OWNER_MEMBERS, OPERATORS),
    "driver": (patch("/driver", "redfish"), OWNER_MANAGERS, OPERATORS),
    "interface": (patch("/deploy_interface", "direct"), OWNER_MANAGERS, OPERATORS),
    "edit port": (patch("/pxe_enabled", False, "ports/{port}"), OWNER_MANAGERS, OPERATORS),
    "delete port": (("DELETE", "ports/{port}", None), PORT_MAKERS, SYSTEM_MAKERS),
    "add port": (
        ("POST", "ports", {"address": "52:54:00:00:00:02", "node_uuid": "{node}"}),
        PORT_MAKERS,
        SYSTEM_MAKERS,
    ),
    "edit group": (patch("/extra/note", "x", "portgroups/{group}"), OWNER_MANAGERS, OPERATORS),
    "delete group": (("DELETE", "portgroups/{group}", None), PORT_MAKERS, SYSTEM_MAKERS),
    "add group": (("POST", "portgroups", {"node_uuid": "{node}"}), PORT_MAKERS, SYSTEM_MAKERS),
    "passthru": (
        ("POST", "nodes/{node}/vendor_passthru?method=eject_vmedia", {}),
        {"system-admin"},
        {"system-admin"},
    ),
    "power": (("PUT", "nodes/{node}/states/power", {"target": "rebooting"}), MEMBERS, MEMBERS),
    "instance_info": (patch("/instance_info/lostwax_policy", "resident"), DEPLOYERS, DEPLOYERS),
    "rebuild": (("PUT", PROVISION, {"target": "rebuild"}), DEPLOYERS, DEPLOYERS),
}


@pytest.fixture
def call(api_app, node):
    """Return a function that makes a request about a leased node. No conductor acts on it."""
    node.owner, node.lessee, node.provision_state = "owner", "lessee", states.ACTIVE
    node.properties = {"lostwax_status": STATUS}
    node.set_driver_internal_info("lostwax_problem", "at db7.internal")
    node.save()
    admin = context.get_admin_context()
    (port,) = objects.Port.list_by_node_id(admin, node.id)
    group = objects.Portgroup(admin, node_id=node.id)
    group.create()

    def call(who, method, path, body=None):
        request = webob.Request.blank(
            "/v1/" + path.format(node=node.uuid, port=port.uuid, group=group.uuid),
            method=method,
            headers={"X-OpenStack-Ironic-API-Version": "latest", "X-User-Id": who, **PEOPLE[who]},
        )
        if body is not None:
            request.content_type, request.json = "application/json", body
            request.text = request.text.replace("{node}", node.uuid)
        response = request.get_response(api_app)
        for runbook in objects.Runbook.list(admin) if path == "runbooks" else []:
            db_api.get_instance().destroy_runbook(runbook.id)
        return response

    conductor = mock.Mock(spec=rpcapi.ConductorAPI)
    conductor.update_node.return_value = node
    conductor.update_port.return_value = conductor.create_port.return_value = port
    conductor.update_portgroup.return_value = group
    conductor.get_conductor_for.return_value = "conductor"
    conductor.get_virtual_media.return_value = []
    conductor.vendor_passthru.return_value = {"return": None, "async": True, "attach": False}
    with mock.patch.object(rpcapi, "ConductorAPI", return_value=conductor):
        yield call


@pytest.fixture
def install(configure, tmp_path):
    """Return a function that starts the policy engine anew with some of the shipped files."""

    def install(*names):
        for name in names:
            shutil.copy(resources.files("lostwax_ironic") / "policy.d" / name, folder)
        policy._ENFORCER = None

    folder = tmp_path / "policy.d"
    folder.mkdir()
    configure(None, rbac_service_role_elevated_access=True)
    with mock.patch.object(policy, "_ENFORCER", None):
        policy.get_enforcer()
        configure("oslo_policy", policy_dirs=[str(folder)])
        yield install


def allowed(call, request):
    answers = {who: call(who, *request) for who in PEOPLE}
    odd = {
        who: a.text
        for who, a in answers.items()
        if a.status_code not in (*range(200, 205), 403, 404)
    }
    assert odd == {}
    return {who for who, answer in answers.items() if answer.status_code < 300}


@pytest.mark.parametrize("action", CALLS)
def test_who_may(call, install, action):
    request, by_default, with_overrides = CALLS[action]
    install()
    assert allowed(call, request) == by_default
    install("lostwax.yaml")
    assert allowed(call, request) == with_overrides


def test_behind_nova_no_tenant_edits_the_instance(call, install):
    install("lostwax.yaml", "lostwax-nova.yaml")
    assert allowed(call, CALLS["instance_info"][0]) == OPERATORS
    assert allowed(call, CALLS["rebuild"][0]) == OPERATORS
    assert allowed(call, CALLS["power"][0]) == MEMBERS


@pytest.mark.parametrize("files", [[], ["lostwax.yaml", "lostwax-nova.yaml"]])
def test_owners_and_lessees_list_the_status_and_lessees_no_more(call, install, files):
    install(*files)
    listings = {
        who: call(who, "GET", "nodes?fields=properties,driver_internal_info,owner")
        for who in PEOPLE
    }
    nodes = {who: listing.json["nodes"] for who, listing in listings.items()}
    assert nodes.pop("stranger") == []
    assert all(node["properties"]["lostwax_status"] == STATUS for (node,) in nodes.values())
    insiders = {who for who, listing in listings.items() if "db7" in listing.text}
    assert insiders == READERS - down_to("lessee", "reader")
