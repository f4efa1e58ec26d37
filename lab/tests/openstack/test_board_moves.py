"""A server of Nova's moves among boards and VM slots, on a project's network."""

import pytest

from lostwax_lab.boards import enrolment
from lostwax_lab.instance import Guest
from lostwax_lab.openstack import compute
from lostwax_lab.switch import fabric

from .server import TIMEOUT, Server

pytestmark = pytest.mark.full

BOARD, VM = "moving-board", "moving-vm"


class TestBoardMoves:
    project = "board-moves"
    subnet = "10.91.0.0/24"

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, lab, cloud, openstack, bases, user, vlan, small_in_glance):
        """It starts on the only board. Of the three VMs, the last has another pool."""
        racked = [
            bases("home", boards=1, vms=1, pool="moving"),
            bases("next", boards=0, vms=1, pool="moving"),
            bases("away", boards=0, vms=1),
        ]
        for base in racked:
            enrolment.enrol(base, f"--board-class={BOARD}", f"--vm-class={VM}")
        for base in racked:
            enrolment.offer_to_nova(base)
        slots = [slot for base in racked for slot in base.slots]
        options = (f"--flavor={BOARD}", "--key-name=mine", "--network=own", "--wait")
        try:
            openstack(user, "server", "create", "--image", small_in_glance(user), *options, "moves")
            Guest(slots[0]).wait_for_ssh()
            yield Server(lab, slots, slots[0].record()["instance_uuid"])
        finally:
            compute.delete_servers(cloud, user)

    def test_to_a_vm_to_a_like_one_and_back(self, lab, openstack, server, vlan, migrate_cold):
        board, vm, like_vm, _ = server.nodes
        volume = board.bmc.volume()
        server.make_ready(state="done")
        refused = openstack("admin", "server", "migrate", "--live-migration", server.id, status=1)
        assert "is a board" in refused

        for slot, is_named in ((vm, True), (like_vm, False), (board, True)):
            source = server.make_ready(state="done")
            migrate_cold(server, *["--to", slot.name] * is_named)
            assert server.wait_until_ended() == "completed", server.causes()
            server.wait_until_rebooted()
            lab.ironic.wait_for_state(source.name, "available", TIMEOUT)
            assert server.assert_all_agree() is slot
            assert slot.bmc.volume() == volume
            assert [fabric.network_of(each.spec.port) for each in (source, slot)] == [None, vlan]
            assert server.shown()["flavor"]["original_name"] == BOARD
