"""``openstack lostwax cluster``, up to Ironic's API. The lab's tests go on from there."""

import io
import json
from types import SimpleNamespace
from unittest import mock

import pytest
from osc_lib.exceptions import CommandError

from lostwax_client import cluster_records, operations
from lostwax_client.cluster import calls, commands

CREATE = ("--image=debian", "--resource-class=metal", "--subnet=192.0.2.0/24")
FENCE = {"epoch": 2, "addresses": ["own"], "networks": [], "drops": None, "guards": None}


class Killed(BaseException):
    """Nothing tidies up after it."""


class Rack:
    """An Ironic behind ``api``, whose conductor and fences need no time."""

    def __init__(self):
        self.allocations, self.drives, self.held = {}, {}, {}
        self.nodes = {name: dict.fromkeys(operations._FIELDS) for name in "abcd"}
        for name, node in self.nodes.items():
            node.update(uuid=name, driver="lostwax")
            self.free(node)
        self.faulty = self.deaf = None
        self.mishaps, self.verdicts = {}, []
        self.api = mock.create_autospec(calls.Calls, instance=True)
        self.api.objection.return_value = ""
        for call in (
            "clusters",
            "allocate",
            "deallocate",
            "commit",
            "ports",
            "change",
            "provision",
        ):
            getattr(self.api, call).side_effect = getattr(self, call)

    def free(self, node):
        self.allocations.pop(node["instance_uuid"], None)
        node.update(
            provision_state="available", instance_uuid=None, instance_info={}, properties={}
        )

    def where(self, **fields):
        return [node for node in self.nodes.values() if fields.items() <= node.items()]

    def clusters(self):
        active = self.where(provision_state="active")
        for node in active:
            in_force = 1 if node["uuid"] == self.deaf else 2
            fence = FENCE | {"epoch_in_force": in_force, "peers": len(active) - 1}
            node["properties"]["lostwax_status"] = {"fence": fence}
        nodes = map(operations.Node.from_json, json.loads(json.dumps(self.where())))
        return cluster_records.gather(self.allocations.values(), list(nodes))

    def allocate(self, uuid, blueprint, rank, committed):
        free = self.where(instance_uuid=None)
        error = self.verdicts.pop() if self.verdicts else None if free else "no available nodes"
        extra = {
            cluster_records.KEY: blueprint.to_json(),
            cluster_records.RANK: rank,
            cluster_records.SIZE: committed,
        }
        self.allocations[uuid] = {"uuid": uuid, "extra": extra, "last_error": error}
        if not error:
            free[0]["instance_uuid"] = uuid

    def deallocate(self, member):
        del self.allocations[member.uuid]
        for node in self.where(instance_uuid=member.uuid):
            node["instance_uuid"] = None

    def commit(self, first, size):
        self.allocations[first]["extra"][cluster_records.SIZE] = size

    def ports(self, node):
        addresses = f"fd00::{node.uuid}, 192.0.2.{ord(node.uuid)}"
        tenant = {"address": f"tenant-{node.uuid}", "extra": {"lostwax_addresses": addresses}}
        return [{"address": "management", "extra": {}}, tenant]

    def change(self, node, fields):
        record = self.nodes[node.uuid]
        if "instance_info" in fields:
            record.update(fields)
        else:
            del record["instance_info"][next(iter(fields)).partition("/")[2]]

    def provision(self, node, target, configdrive=None):
        record = self.nodes[node.uuid]
        if target == "deleted":
            return self.free(record)
        if mishap := self.mishaps.pop(node.uuid, None):
            raise mishap
        self.drives[node.uuid] = configdrive
        self.held[node.uuid] = "lostwax_background_copy" in record["instance_info"]
        record["provision_state"] = "deploy failed" if node.uuid == self.faulty else "active"
        record["last_error"] = "The disk is on fire."
        return None

    def run(self, command, *arguments):
        app = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO())
        command = getattr(commands, f"{command}Cluster")(app, None)
        parsed = command.get_parser("cluster").parse_args(["mpi", "--interval=0.001", *arguments])
        with mock.patch.object(commands, "_calls", autospec=True, return_value=self.api):
            return command.run(parsed)

    @property
    def shape(self):
        """The state, the size, and each member's rank and node."""
        cluster = self.clusters()["mpi"]
        members = [f"{each.rank}{each.node.uuid}" for each in cluster.members]
        return " ".join([cluster.state, str(cluster.size), *members])

    @property
    def is_empty(self):
        return not self.allocations and len(self.where(instance_uuid=None, instance_info={})) == 4


@pytest.fixture
def rack():
    return Rack()


@pytest.fixture
def pair(rack):
    assert rack.run("Create", "--size=2", *CREATE) == 0
    return rack


def test_each_member_is_told_of_all_and_their_copies_start_together(pair):
    assert pair.shape == "ready 2 0a 1b"
    hosts = [
        {"rank": rank, "name": f"mpi-{rank}", "address": f"192.0.2.{97 + rank}"} for rank in (0, 1)
    ]
    meta_data, network = pair.drives["b"]["meta_data"], pair.drives["b"]["network_data"]
    assert meta_data["lostwax_cluster"] == {"name": "mpi", "rank": 1, "size": 2, "hosts": hosts}
    assert network["links"][0]["ethernet_mac_address"] == "tenant-b"
    assert network["networks"][0]["ip_address"] == "192.0.2.98"
    assert pair.held == {"a": True, "b": True}
    assert "lostwax_background_copy" not in pair.nodes["a"]["instance_info"]
    with pytest.raises(CommandError, match="already"):
        pair.run("Create", "--size=2", *CREATE)
    pair.run("Delete")
    assert pair.is_empty


def test_a_copy_that_the_operator_has_fixed_is_not_held_and_a_rival_is_outlasted(rack):
    rack.api.objection.return_value = "instance_info/lostwax_background_copy must go"
    rack.verdicts = ["could not reserve any of 4 suitable nodes"]
    rack.run("Create", "--size=1", *CREATE)
    assert (rack.held, rack.shape) == ({"a": False}, "ready 1 0a")


@pytest.mark.parametrize(
    ("option", "cause", "deployed"),
    [
        ("--size=5", "no node for mpi-4: no available nodes", ""),
        ("--subnet=192.0.2.96/31", "No port of b has an address", ""),
        ("--size=4", "d has the driver redfish, which cannot fence", ""),
        ("--size=3", "mpi-1 has failed: b is deploy failed. The disk is on fire", "abc"),
    ],
)
def test_a_cluster_is_made_whole_or_not_at_all(rack, option, cause, deployed):
    rack.faulty, rack.nodes["d"]["driver"] = "b", "redfish"
    with pytest.raises(CommandError, match=cause):
        rack.run("Create", "--size=3", *CREATE, option)
    assert (rack.is_empty, "".join(rack.drives)) == (True, deployed)


def test_ctrl_c_undoes_a_growth_and_leaves_the_others_running(pair):
    pair.mishaps["d"], drives = KeyboardInterrupt(), pair.drives.copy()
    with pytest.raises(KeyboardInterrupt):
        pair.run("Resize", "--size=4")
    assert pair.shape == "ready 2 0a 1b"
    pair.run("Resize", "--size=3")
    assert (pair.shape, pair.drives["a"]) == ("ready 3 0a 1b 2c", drives["a"])
    pair.run("Resize", "--size=1")
    assert pair.shape == "ready 1 0a"


def test_the_same_command_finishes_what_a_killed_one_began(rack):
    rack.mishaps["b"] = Killed()
    with pytest.raises(Killed):
        rack.run("Create", "--size=3", *CREATE)
    assert rack.shape == "unfinished 0 0a 1b 2c"
    with pytest.raises(CommandError, match="with other arguments"):
        rack.run("Create", "--size=3", *CREATE, "--no-fence")
    rack.drives.clear()
    rack.run("Create", "--size=3", *CREATE)
    assert (rack.shape, list(rack.drives)) == ("ready 3 0a 1b 2c", ["b", "c"])


@pytest.mark.parametrize(("size", "shape"), [(3, "unfinished 2 0a 1b 2c"), (1, "unfinished 1 0a")])
def test_a_resize_ends_only_with_the_fence_in_force(pair, size, shape):
    pair.deaf = "a"
    assert (pair.run("Resize", f"--size={size}", "--timeout=0.05"), pair.shape) == (4, shape)
    pair.deaf = None
    assert (pair.run("Resize", f"--size={size}"), pair.shape[:7]) == (0, f"ready {size}")


def test_a_lost_member_is_replaced_and_one_that_migrates_is_followed(pair):
    source, destination = pair.nodes["b"], pair.nodes["c"]
    instance, source["instance_uuid"] = source["instance_uuid"], None
    transfer = dict.fromkeys(("id", "kind", "role", "peer", "percent", "error", "progress"))
    transfer |= {"version": 1, "state": "handing_over", "instance_uuid": instance}
    source["properties"]["lostwax_transfer"] = transfer
    assert pair.shape == "ready 2 0a 1b"
    assert pair.run("Delete", "--timeout=0.01") == 4

    destination.update(source, uuid="c", instance_uuid=instance, properties={})
    pair.free(source)
    pair.free(pair.nodes["a"])
    assert pair.shape == "degraded 2 1c"
    pair.run("Resize", "--size=2")
    assert pair.shape == "ready 2 0a 1c"
    assert pair.drives["a"]["meta_data"]["lostwax_cluster"]["hosts"][1]["address"] == "192.0.2.98"


def test_new_members_need_the_same_user_data(rack, tmp_path):
    (tmp_path / "data").write_text("\ufeff#cloud-config")
    rack.run("Create", "--size=2", *CREATE, f"--user-data={tmp_path / 'data'}")
    with pytest.raises(CommandError, match="--user-data"):
        rack.run("Resize", "--size=3")
    rack.run("Resize", "--size=3", f"--user-data={tmp_path / 'data'}")
    assert rack.drives["c"]["user_data"] == "#cloud-config"
    assert rack.run("Resize", "--size=1") == 0


def test_a_private_key_is_refused(rack, tmp_path, capsys):
    (tmp_path / "key").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbg\n")
    with pytest.raises(SystemExit):
        rack.run("Create", "--size=1", *CREATE, f"--ssh-key={tmp_path / 'key'}")
    assert "give the .pub file" in capsys.readouterr().err
