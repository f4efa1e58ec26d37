"""Terraform for projects that are no admin: one that owns its nodes, and a tenant of Nova."""

import os
import shutil

import pytest

from lostwax_lab import paths, terraform
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import MIB, Hardware
from lostwax_lab.openstack import compute, overrides
from lostwax_lab.openstack.cloud import CATALOG
from lostwax_lab.openstack.projects import keystone, neutron, nova
from lostwax_lab.openstack.projects.base import create
from lostwax_lab.terraform import Workspace

from ..e2e.terraform.steps import allocations, hardware_blocks, holdings, need, refusal, resource

pytestmark = pytest.mark.full

IT = "lostwax_instance.it"
SMALL = Hardware(cpus=1, disk_bytes=320 * MIB)
LISTING = 'data "lostwax_nodes" "mine" {}\n'


def listed(space):
    return [node["name"] for node in space.state()["data.lostwax_nodes.mine"]["nodes"]]


@pytest.fixture(scope="class")
def user(cloud):
    """Ironic looks for its own networks as the project that calls it."""
    user, api = keystone.add_login(cloud, "landlord", "member"), cloud.client("network")
    (network,) = api.get(f"/v2.0/networks?name={neutron.PROVISIONING}")["networks"]
    right = {"object_type": "network", "object_id": network["id"], "action": "access_as_shared"}
    project = cloud.project_id("landlord")
    shared = create(api, "/v2.0/rbac-policies", "rbac_policy", target_tenant=project, **right)
    with overrides.tenants_deploy(cloud):
        yield user
    api.request("DELETE", f"/v2.0/rbac-policies/{shared}")


@pytest.fixture(scope="class")
def node(cloud, rack, user):
    rack("foreign", SMALL)
    return rack("owned", SMALL, owner=cloud.project_id("landlord"))


class TestAnOwner:
    @pytest.fixture
    def port(self, cloud, user, node):
        api = cloud.client("network", user)
        (network,) = api.get(f"/v2.0/networks?name={neutron.TENANT}")["networks"]
        address = [{"ip_address": str(node.tenant_address)}]
        owned = {"project_id": cloud.project_id("landlord"), "fixed_ips": address}
        made = create(
            cloud.client("network"), "/v2.0/ports", "port", network_id=network["id"], **owned
        )
        yield made
        api.request("DELETE", f"/v2.0/ports/{made}")

    def test_deploys_with_a_neutron_port(
        self, lab, cloud, user, node, port, small_in_glance, tmp_path
    ):
        glance = cloud.client("image", user)
        (image,) = glance.get(f"/v2/images?name={small_in_glance(user)}")["images"]
        wanted = {
            "name": "tenant",
            "resource_class": node.name,
            "image": image["id"],
            "port_ids": [port],
            "ssh_keys": [lab.state.ssh_key.with_suffix(".pub").read_text()],
        }
        space = Workspace(tmp_path, cloud.environment(user))
        space.write(resource("instance", **wanted | {"resource_class": "foreign"}))
        assert "Ironic found no node" in refusal(space)

        # Ironic deploys a private image only for an admin, such as Nova.
        space.write(resource("instance", background_copy=False, **wanted))
        assert "could not be found" in refusal(space)
        assert (holdings(lab, node.name), allocations(lab)) == ({}, [])
        patch = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
        opening = [{"op": "replace", "path": "/visibility", "value": "community"}]
        cloud.client("image", user, **patch).request("PATCH", f"/v2/images/{image['id']}", opening)
        assert "Warning" not in space.apply()
        assert space.state()[IT]["addresses"] == [str(node.tenant_address)]
        instance = Instance(node)
        instance.wait_for_ssh()
        assert instance.run("hostname") == "tenant"
        assert space.plan() == {}

        lab.ironic.set_field(node.name, "driver_info/lostwax_fixed_settings", "boot_profile")
        space.write(resource("instance", background_copy=False, boot_profile=False, **wanted))
        assert "the operator has fixed boot_profile" in refusal(space)
        assert "lostwax_boot_profile" not in node.record()["instance_info"]

        space.write(resource("instance", background_copy=True, wait_for="bare_metal", **wanted))
        assert "Warning" not in space.apply()
        assert node.virtualized() == [False]

        space.run("state", "rm", IT)
        space.run("import", IT, node.name)
        assert space.plan() == {}

        space.write(resource("instance", background_copy=True, **wanted | {"port_ids": []}))
        assert space.plan() == {IT: "update"}
        space.apply()
        assert lab.ironic.get(f"/v1/nodes/{node.name}/vifs")["vifs"] == []
        assert "Warning" not in space.destroy()
        assert (holdings(lab, node.name), allocations(lab)) == ({}, [])

    def test_imports_and_powers_its_node(self, cloud, user, node, tmp_path):
        space = Workspace(tmp_path, cloud.environment(user))
        space.write('import {\n to = lostwax_node.it\n id = "owned"\n}\n', "import.tf")
        record = node.record()
        info = {k: v for k, v in record["driver_info"].items() if not k.startswith("redfish_")}
        blocks = hardware_blocks(node)
        fields = {"name": node.name, "resource_class": node.name, "driver_info": info}
        space.write(resource("node", blocks, **fields))
        assert space.plan() == {"lostwax_node.it": "import"}
        for power in ("on", "off"):
            space.write(resource("node", blocks, power_state=power, **fields))
            space.apply()
            assert node.bmc.powered() == (power == "on")
        space.write(resource("node", blocks, maintenance=True, **fields))
        assert "Ironic answered 403" in refusal(space)

    @pytest.mark.usefixtures("node")
    def test_logs_in_by_a_clouds_yaml_from_windows(self, cloud, user, tmp_path):
        auth = "".join(f"      {key}: {value}\n" for key, value in cloud.credentials(user).items())
        clouds = f"\ufeffclouds:\n  mine:\n    auth:\n{auth}"
        (tmp_path / "clouds.yaml").write_text(clouds, newline="\r\n")
        space = Workspace(tmp_path, {"OS_CLOUD": "mine"})
        space.write(LISTING)
        space.apply()
        assert listed(space) == ["owned"]

    @pytest.mark.usefixtures("node")
    def test_logs_in_by_an_application_credential(self, openstack, user, tmp_path):
        made = openstack(user, "application", "credential", "create", "-fjson", "terraform")
        made = {key.lower(): value for key, value in made.items()}
        login = {
            "OS_AUTH_TYPE": "v3applicationcredential",
            "OS_AUTH_URL": CATALOG["identity"].url,
            "OS_APPLICATION_CREDENTIAL_ID": made["id"],
            "OS_APPLICATION_CREDENTIAL_SECRET": made["secret"],
        }
        space = Workspace(tmp_path, login)
        space.write(LISTING)
        space.apply()
        assert listed(space) == ["owned"]


@pytest.mark.parametrize(
    "program", [terraform.TERRAFORM, terraform.TOFU], ids=["terraform", "tofu"]
)
def test_the_example_for_novas_tenants(lab, cloud, rack, small_in_glance, tmp_path, program):
    plugins = paths.build_dir() / need("terraform-provider-openstack/plugins")
    name = f"nova-{program.rpartition('/')[2]}"
    user = keystone.add_login(cloud, name, "member")
    node = rack(name, SMALL)
    flavor = nova.add_flavor(cloud, name, name)
    compute.wait_until_offered(cloud, node.record())

    space = Workspace(tmp_path, cloud.environment(user), need(program))
    (packaged,) = plugins.glob("*/*/openstack")
    for registry in ("registry.terraform.io", "registry.opentofu.org"):
        shutil.copytree(
            packaged,
            space.plugins / registry / "terraform-provider-openstack/openstack",
            copy_function=os.symlink,
        )
    (tmp_path / "provider.tf").unlink()
    space.write((terraform.examples() / "nova" / "main.tf").read_text())
    space.set_variables(
        flavor=name,
        image=small_in_glance(user),
        network=neutron.TENANT,
        ssh_key_file=lab.state.ssh_key.with_suffix(".pub"),
    )
    space.apply()
    instance = Instance(node)
    instance.wait_for_ssh()
    assert instance.run("hostname").partition(".")[0] == "web"
    assert f"{space.output('address')}/" in instance.run("ip address")
    space.destroy()
    lab.ironic.wait_for_state(node.name, "available")
    cloud.client("compute").request("DELETE", f"/flavors/{flavor}")
