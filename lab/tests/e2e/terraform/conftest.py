"""The real Terraform, against the lab's Ironic and image service."""

import pytest

from lostwax_lab import terraform
from lostwax_lab.terraform import Workspace

from ..boards.conftest import bases  # noqa: F401
from .steps import holdings


@pytest.fixture
def new_space(lab, tmp_path_factory):
    return lambda program=terraform.TERRAFORM: Workspace(
        tmp_path_factory.mktemp("terraform"), terraform.lab_login(lab.state), program
    )


@pytest.fixture
def space(new_space):
    return new_space()


@pytest.fixture
def fake_node(lab):
    """Enrols available nodes of Ironic's fake hardware. They must be free again after the test."""
    names = []

    def add(name, *traits, resource_class="fake"):
        node = {"name": name, "driver": "fake-hardware", "resource_class": resource_class}
        uuid = lab.ironic.request("POST", "/v1/nodes", node).json()["uuid"]
        names.append(name)
        lab.ironic.change("PUT", name, "/traits", {"traits": traits})
        for verb, state in (("manage", "manageable"), ("provide", "available")):
            lab.ironic.provision(name, verb)
            lab.ironic.wait_for_state(name, state)
        lab.ironic.change("PUT", name, "/states/power", {"target": "power off"})
        lab.ironic.wait_for_state(name, "available")
        return uuid

    yield add
    left = {name: holdings(lab, name) for name in names}
    for name in names:
        lab.ironic.change("PUT", name, "/maintenance", {})
        lab.ironic.change("DELETE", name)
    assert not any(left.values()), left


@pytest.fixture
def machine(lab):
    """Racks machines that Ironic does not know."""
    machines = []

    def add(name, hardware):
        machines.append(lab.add_machine(name, hardware))
        return machines[-1]

    yield add
    for each in machines:
        each.bmc.reset("ForceOff")
        each.unrack()
