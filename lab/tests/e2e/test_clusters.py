"""Two clusters on one switch, one made by Terraform and one by the command."""

import json
import shutil

import pytest

from lostwax_lab import cluster, terraform, wait
from lostwax_lab.instance import Instance
from lostwax_lab.migration.resident import wait_until_resident
from lostwax_lab.network import MANAGEMENT, TENANT, WIRE_PORT
from lostwax_lab.standalone import import_image
from lostwax_lab.terraform import Workspace

pytestmark = pytest.mark.full

NODES = 5
SSH_PORT = 22
FROM_THE_DRIVE = "$(cluster-info '.hosts[].address')"


def reaches(member, address, port=SSH_PORT):
    """Whether ping, and whether a TCP connection, gets an answer."""
    probes = (f"ping -w 4 -c 1 {address}", f"nc -w 4 {address} {port} -e true")
    return [member.attempt(probe).returncode == 0 for probe in probes]


def reaches_the_image_service(member):
    member.run(f"ip route replace {MANAGEMENT.subnet} via {TENANT.rack_address}")
    return reaches(member, MANAGEMENT.rack_address, WIRE_PORT)


def boot_id(member):
    return member.run("cat /proc/sys/kernel/random/boot_id")


def booted(members):
    for member in members:
        wait_until_resident(member)
        member.wait_for_ssh()
    return members


class TestTwoClusters:
    @pytest.fixture(scope="class")
    def image(self, lab, rack, mpi):
        for number in range(NODES):
            cluster.vouch(rack(f"member-{number}", cluster.HARDWARE, **cluster.NODE_FIELDS))
        return import_image(lab, mpi)

    @pytest.fixture(scope="class")
    def red(self, lab, image, tmp_path_factory):
        """The example of the provider's docs."""
        space = Workspace(tmp_path_factory.mktemp("terraform"), terraform.lab_login(lab.state))
        (space.folder / ".ssh").mkdir()
        shutil.copy(lab.state.ssh_key.with_suffix(".pub"), space.folder / ".ssh/id_ed25519.pub")
        space.write((terraform.examples() / "resources/lostwax_cluster/resource.tf").read_text())
        space.set_variables(cluster_image=image, cluster_subnet=TENANT.subnet)
        space.apply()
        members = space.state()["lostwax_cluster.mpi"]["members"]
        yield booted([Instance(lab.node(each["node_name"]), user="root") for each in members])
        space.destroy()

    @pytest.fixture(scope="class")
    def blue(self, lab, image):
        yield booted(cluster.create(lab, "blue", 2, image))
        cluster.openstack(lab, "cluster", "delete", "blue")

    def test_each_runs_an_mpi_job_on_the_hosts_of_its_config_drive(self, red, blue):
        for name, members in (("mpi", red), ("blue", blue)):
            told = [each.run("hostname; cluster-info .rank").split() for each in members]
            assert told == [[f"{name}-0", "0"], [f"{name}-1", "1"]]
            with cluster.mpi_job(members, FROM_THE_DRIVE) as job:
                assert job.latency(500) > 0

    def test_root_reaches_its_own_cluster_and_nothing_else(self, lab, red, blue, image):
        (unfenced,) = booted(
            cluster.create(lab, "open", 1, image, "--no-fence", "--policy=resident")
        )
        try:
            assert reaches_the_image_service(unfenced) == [True, True]
            for (member, peer), other in ((red, blue[0]), (blue, red[0])):
                assert reaches(member, peer.address) == [True, True]
                assert reaches(member, other.address) == [False, False]
                assert reaches(member, unfenced.address) == [False, False]
                assert reaches_the_image_service(member) == [False, False]
            assert reaches(unfenced, red[0].address) == [False, False]
        finally:
            cluster.openstack(lab, "cluster", "delete", "open")

        def drops():
            (row,) = json.loads(cluster.openstack(lab, "status", "--json", red[0].node.name))
            return row["Drops"]

        wait.until(drops, "the status to show drops", timeout=180, interval=5)

    def test_growing_and_shrinking_move_the_fence_with_no_reboot(self, lab, red, blue):
        def peers_in_force():
            fences = [member.status()["fence"] for member in blue]
            assert all(each["epoch_in_force"] == each["epoch"] for each in fences)
            return [{peer["address"] for peer in each["peers"]} for each in fences]

        boots, before = list(map(boot_id, blue)), peers_in_force()
        *old, new = cluster.resize(lab, "blue", 3)
        assert peers_in_force() == [each | {str(new.address)} for each in before]
        assert [each.node.name for each in old] == [each.node.name for each in blue]
        booted([new])
        assert new.run("cluster-info '.rank, .size'").split() == ["2", "3"]
        assert reaches(blue[0], new.address) == [True, True]
        assert reaches(red[0], new.address) == [False, False]

        cluster.resize(lab, "blue", 2)
        assert peers_in_force() == before
        assert reaches(blue[0], blue[1].address) == [True, True]
        assert list(map(boot_id, blue)) == boots

    def test_a_member_that_migrates_stays_in_its_cluster_and_its_fence(self, lab, red, blue):
        moving, peer = blue
        boots, used = list(map(boot_id, blue)), {each.node.name for each in (*red, *blue)}
        (spare,) = {f"member-{number}" for number in range(NODES)} - used
        cluster.openstack(lab, "migrate", moving.node.name, f"--to={spare}", "--wait")
        moving.follow(lab.node(spare))
        moving.wait_for_ssh()
        assert list(map(boot_id, blue)) == boots
        assert reaches(moving, peer.address) == reaches(peer, moving.address) == [True, True]
        assert reaches(moving, red[0].address) == [False, False]
        shown = json.loads(cluster.openstack(lab, "cluster", "show", "blue", "--json"))
        assert [each["node"] for each in shown["Members"]] == [spare, peer.node.name]
