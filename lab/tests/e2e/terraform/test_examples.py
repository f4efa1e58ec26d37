"""The examples of the provider's docs, from an empty rack to an ssh login and back."""

import shlex

import pytest

from lostwax_lab import network, terraform
from lostwax_lab.instance import Instance
from lostwax_lab.machine.hardware import MIB, Hardware

from .steps import allocations, copy_examples, examples_of_one_server, need, node_names

WEB = "lostwax_instance.web"


@pytest.mark.parametrize(
    "program",
    [terraform.TERRAFORM, pytest.param(terraform.TOFU, marks=pytest.mark.full)],
    ids=["terraform", "tofu"],
)
def test_apply_gives_an_instance_on_bare_metal(lab, new_space, machine, small, program):
    space = new_space(need(program))
    node = machine("rack1-07", Hardware(cpus=1, disk_bytes=320 * MIB, bmc_login=True))
    management, tenant = node.spec.nics
    user, password = node.spec.bmc_login
    server = {
        "bmc_address": network.url(network.BMC_PORT),
        "bmc_system": node.bmc.path,
        "bmc_user": user,
        "management_mac": management.mac,
        "management_address": f"{network.MANAGEMENT.address(node.spec.slot)}/24",
        "tenant_mac": tenant.mac,
        "agent_iso": f"{network.rack_url(network.FILES_PORT)}/agent.iso",
    }
    space.set_variables(
        server=server,
        bmc_password=password,
        image_file=small.path,
        ssh_key_file=lab.state.ssh_key.with_suffix(".pub"),
        address=node.tenant_address,
    )
    copy_examples(space, "resources")
    assert "Warning" not in space.apply()

    web = space.state()[WEB]
    assert (web["progress"], web["copy_state"], web["hypervisor_state"]) == (100, "done", "left")
    assert web["current_node"] == node.record()["uuid"]
    assert space.output("addresses") == [str(node.tenant_address)]
    instance = Instance(node)
    assert node.virtualized() == [False]
    instance.wait_for_ssh()
    assert instance.run("hostname") == "web"
    instance.run("sha256sum -c /srv/payload.sha256")
    for secret in (password, lab.state.token.read_text(), "timezone"):
        assert secret not in space.stored()

    copy_examples(space, "data-sources")
    assert "0 added, 0 changed, 0 destroyed" in space.apply()
    assert space.output("tenant_macs") == [tenant.mac]
    assert space.output("rack") == {"rack1-07": "active"}
    assert 48 * MIB < space.output("bytes_to_copy") < small.virtual_bytes
    assert "base" in space.output("image_names")

    (space.folder / "terraform.tfstate").unlink()
    for file in space.folder.glob("data-sources-*.tf"):
        file.unlink()
    for script in examples_of_one_server("resources/*/import.sh"):
        space.run(*shlex.split(script.read_text(), comments=True)[1:])
    assert space.plan() == {}

    space.destroy()
    assert "rack1-07" not in node_names(lab)
    assert allocations(lab) == []
    assert "base" not in [image["name"] for image in lab.images.get("/v1/images")["images"]]
    assert not node.bmc.powered()
