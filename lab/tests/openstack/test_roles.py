"""Each role with a token of Keystone's, against the policy overrides that the driver ships."""

from http import HTTPStatus

import pytest

from lostwax_lab import wait
from lostwax_lab.errors import ApiError
from lostwax_lab.openstack import overrides
from lostwax_lab.openstack.projects import glance, keystone

pytestmark = pytest.mark.full

RANKS = ("admin", "manager", "member", "reader")
ROLES = [
    *((None, rank) for rank in ("admin", "reader")),
    *((project, rank) for project in ("owner", "lessee") for rank in RANKS[1:]),
    ("other", "admin"),
]

OPERATOR = {"system admin"}
DEPLOYERS = OPERATOR | {"owner manager", "owner member", "lessee manager"}
MEMBERS = DEPLOYERS | {"lessee member"}
READERS = MEMBERS | {"system reader", "owner reader", "lessee reader"}


def patch(path, value, of="nodes/{node}"):
    return "PATCH", of, [{"op": "add", "path": path, "value": value}]


PROVISION = "nodes/{node}/states/provision"
STEPS = [{"interface": "deploy", "step": "hold"}]

# None of these starts a node that is `available`.
CALLS = {
    "read the status": (("GET", "nodes/{node}?fields=properties", None), READERS),
    "power": (("PUT", "nodes/{node}/states/power", {"target": "power off"}), MEMBERS),
    "list media": (("GET", "nodes/{node}/vmedia", None), OPERATOR),
    "detach media": (("DELETE", "nodes/{node}/vmedia", None), OPERATOR),
    "boot device": (
        ("PUT", "nodes/{node}/management/boot_device", {"boot_device": "disk"}),
        OPERATOR,
    ),
    "maintenance": (("PUT", "nodes/{node}/maintenance", {}), OPERATOR),
    "patch maintenance": (patch("/maintenance", False), OPERATOR),
    "service steps": (("PUT", PROVISION, {"target": "service", "service_steps": STEPS}), OPERATOR),
    "unfix settings": (patch("/driver_info/lostwax_fixed_settings", ""), OPERATOR),
    "forge the status": (patch("/properties/lostwax_status", {}), OPERATOR),
    "interface": (patch("/deploy_interface", "lostwax"), OPERATOR),
    "management port": (patch("/pxe_enabled", True, "ports/{port}"), OPERATOR),
}
DEPLOYING = {
    "instance_info": patch("/instance_info/lostwax_busy_share_percent", 50),
    "rebuild": ("PUT", PROVISION, {"target": "rebuild"}),
}


@pytest.fixture(scope="module")
def users(cloud):
    return {
        f"{project or 'system'} {role}": keystone.add_login(cloud, project, role)
        for project, role in ROLES
    }


@pytest.fixture(scope="class")
def node(cloud, rack, users):
    holders = {project: cloud.project_id(project) for project in ("owner", "lessee")}
    return rack("leased", network_interface="noop", **holders)


@pytest.fixture(scope="class")
def call(lab, cloud, users, node):
    """Makes a request in a role, and returns the answer or the refusal."""
    (port,) = lab.ironic.get(f"/v1/ports?address={node.spec.nics[0].mac}")["ports"]

    def call(role, method, path, body=None):
        ironic = cloud.client(
            "baremetal", users[role], **{"OpenStack-API-Version": "baremetal latest"}
        )
        path = path.format(node=node.spec.uuid, port=port["uuid"])

        def answer():
            try:
                return ironic.request(method, f"/v1/{path}", body)
            except ApiError as error:
                return error.status != HTTPStatus.CONFLICT and error

        return wait.until(answer, "Ironic to unlock the node", timeout=120)

    return call


def refusal(answer):
    return answer.status if isinstance(answer, ApiError) else None


def allowed(call, users, request):
    """The roles that get past the policy. Ironic may still find the node in the wrong state."""
    answers = {role: call(role, *request) for role in users}
    for answer in answers.values():
        if refusal(answer) not in (None, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            assert "while it is in state" in str(answer)
    denied = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
    return {role for role, answer in answers.items() if refusal(answer) not in denied}


class TestRoles:
    @pytest.fixture(autouse=True)
    def _out_of_maintenance(self, lab, node):
        lab.ironic.change("DELETE", node.spec.uuid, "/maintenance")

    @pytest.mark.parametrize("action", CALLS)
    def test_who_may(self, cloud, call, users, action):
        request, expected = CALLS[action]
        with overrides.tenants_deploy(cloud):
            assert allowed(call, users, request) == expected

    @pytest.mark.parametrize("action", DEPLOYING)
    def test_behind_nova_no_tenant_deploys(self, cloud, call, users, action):
        with overrides.tenants_deploy(cloud):
            assert allowed(call, users, DEPLOYING[action]) == DEPLOYERS
        assert allowed(call, users, DEPLOYING[action]) == OPERATOR

    def test_a_tenant_cannot_override_what_the_operator_fixed(self, lab, cloud, call, node):
        image = glance.find(cloud, glance.IMAGE)
        lab.ironic.set_field(node.spec.uuid, "instance_info", {"image_source": image})
        lab.ironic.set_field(node.spec.uuid, "driver_info/lostwax_fixed_settings", "policy")

        def wish(name, value):
            assert not refusal(call("lessee manager", *patch(f"/instance_info/{name}", value)))
            return call("lessee manager", "GET", "nodes/{node}/validate").json()["deploy"]

        with overrides.tenants_deploy(cloud):
            assert wish("lostwax_busy_share_percent", 50) == {"result": True}
            assert "the operator has fixed policy" in wish("lostwax_policy", "resident")["reason"]
            answer = call("lessee manager", "PUT", PROVISION, {"target": "active"})
        assert "the operator has fixed policy" in str(answer)
        assert node.record()["provision_state"] == "available"

    def test_the_status_command_shows_a_project_its_own_nodes(self, openstack, users, node):
        rows = openstack(users["lessee reader"], "lostwax", "status", "-fjson")
        assert [row["Node"] for row in rows] == [node.name]
        said = openstack(users["other admin"], "lostwax", "status", node.name, status=1)
        assert "is visible to you" in said
