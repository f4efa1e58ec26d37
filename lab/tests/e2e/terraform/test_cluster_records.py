"""Terraform and `openstack lostwax cluster` keep the same records. Fake hardware has no fence."""

import json

import pytest

from lostwax_lab import cluster

from .steps import allocations, refusal, resource

pytestmark = pytest.mark.full

IT = "lostwax_cluster.it"
USER_DATA = "#cloud-config\ntimezone: UTC\n"


@pytest.fixture
def nodes(lab, fake_node):
    for number in range(3):
        port = {
            "node_uuid": fake_node(f"member-{number}", "CUSTOM_FAST"),
            "address": f"02:00:00:00:00:0{number}",
            "extra": {"lostwax_addresses": [f"192.0.2.1{number}"]},
        }
        lab.ironic.request("POST", "/v1/ports", port)


def write(space, lab, **arguments):
    key = lab.state.ssh_key.with_suffix(".pub").read_text()
    usual = {"name": "mpi", "image": "debian", "resource_class": "fake", "subnet": "192.0.2.0/24"}
    more = {"gateway": "192.0.2.1", "traits": ["CUSTOM_FAST"], "user_data": USER_DATA}
    space.write(resource("cluster", **usual, **more, fence=False, ssh_keys=[key], **arguments))


def ranks(space):
    return [(each["name"], each["instance"]) for each in space.state()[IT]["members"]]


@pytest.mark.usefixtures("nodes")
def test_each_takes_over_what_the_other_has_made(lab, space, tmp_path):
    (tmp_path / "user-data").write_text(USER_DATA)
    user_data = f"--user-data={tmp_path / 'user-data'}"
    cluster.openstack(
        *(lab, "cluster", "create", "mpi", "--size=1", "--image=debian", "--no-fence", user_data),
        *("--resource-class=fake", "--subnet=192.0.2.0/24", "--gateway=192.0.2.1"),
        *("--trait=CUSTOM_FAST", f"--ssh-key={lab.state.ssh_key.with_suffix('.pub')}"),
    )
    write(space, lab, size=1)
    assert "import it" in refusal(space)
    space.run("import", IT, "mpi")
    assert space.plan() == {}
    (first,) = ranks(space)

    write(space, lab, size=4)
    assert "cannot claim a node for mpi-3" in refusal(space).lower()
    assert len(allocations(lab)) == 1
    write(space, lab, size=2)
    space.apply()
    assert (ranks(space)[0], space.plan()) == (first, {})

    shown = json.loads(
        cluster.openstack(lab, "cluster", "resize", "mpi", "--size=3", "--json", user_data)
    )
    assert [(each["name"], each["instance"]) for each in shown["Members"][:2]] == ranks(space)
    assert space.plan() == {IT: "update"}
    space.apply()
    assert len(allocations(lab)) == 2

    lab.ironic.undeploy(shown["Members"][0]["node"])
    space.apply()
    assert (ranks(space)[0] != first, space.state()[IT]["state"]) == (True, "ready")
    assert "timezone" not in space.stored() + json.dumps(allocations(lab))
    space.destroy()
    assert allocations(lab) == []

    space.apply()
    assert space.plan() == {}
    (listed,) = json.loads(cluster.openstack(lab, "cluster", "list", "--json"))
    assert (listed["Name"], listed["Size"], listed["State"]) == ("mpi", 2, "ready")
    cluster.openstack(lab, "cluster", "delete", "mpi")
    assert space.plan() == {IT: "create"}
