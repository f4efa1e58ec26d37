"""What the tests of Terraform share."""

import json

import pytest

from lostwax_lab import network, paths, terraform


def resource(kind, blocks="", label="it", **arguments):
    lines = [f"  {name} = {json.dumps(value, default=str)}" for name, value in arguments.items()]
    return "\n".join([f'resource "lostwax_{kind}" "{label}" {{', *lines, blocks, "}\n"])


def block(name, **arguments):
    lines = [f"    {key} = {json.dumps(value)}" for key, value in arguments.items()]
    return "\n".join([f"  {name} {{", *lines, "  }\n"])


def flowing(said):
    """Terraform wraps its messages."""
    return " ".join(said.split())


def refusal(space, *command):
    """What a command that must fail has said. By default that is an apply."""
    status, said = space.attempt(*(command or ("apply", "-auto-approve")))
    assert status == 1, said
    return flowing(said)


def holdings(lab, name):
    """Whatever keeps a node from being free."""
    node = lab.ironic.node(name)
    held = {key: node[key] for key in ("instance_uuid", "allocation_uuid", "instance_info")}
    held["state"] = node["provision_state"] != "available" and node["provision_state"]
    return {key: value for key, value in held.items() if value}


def allocations(lab):
    return lab.ironic.get("/v1/allocations")["allocations"]


def node_names(lab):
    return [node["name"] for node in lab.ironic.get("/v1/nodes")["nodes"]]


def hardware_blocks(machine, **bmc):
    """The BMC and the ports of a machine in the rack."""
    bmc = {"address": network.url(network.BMC_PORT), "system_id": machine.bmc.path, **bmc}
    ports = [
        block(
            "port",
            mac=nic.mac,
            management=nic.switch is network.MANAGEMENT,
            physical_network=nic.switch.name,
        )
        for nic in machine.spec.nics
    ]
    return block("bmc", auth_type="basic", **bmc) + "".join(ports)


def need(installed):
    if not (paths.build_dir() / installed).exists():
        pytest.skip(f"build/{installed} IS MISSING. Run: scripts/setup-tools --full")
    return installed


def examples_of_one_server(pattern):
    """The cluster's needs more, and test_clusters.py has them."""
    found = terraform.examples().glob(pattern)
    return sorted(each for each in found if each.parent.name != "lostwax_cluster")


def copy_examples(space, kind):
    for example in examples_of_one_server(f"{kind}/*/*.tf"):
        space.write(example.read_text(), f"{kind}-{example.parent.name}.tf")
