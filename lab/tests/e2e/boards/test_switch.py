"""Two boards whose only network is Open vSwitch with DPDK, by vhost-user."""

import pytest

from lostwax_lab import wait
from lostwax_lab.boards.guest import DirectGuest

from . import switch
from .viewer import Terminal

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not switch.PROGRAM.exists(),
        reason="OVS-DPDK IS NOT TESTED. Run: sudo apt-get install openvswitch-switch-dpdk",
    ),
]


@pytest.fixture
def virtual_switch(lab):
    made = switch.VirtualSwitch(lab)
    try:
        made.start()
        yield made
    finally:
        made.remove()


def test_boards_reach_each_other_across_restarts_of_either_side(virtual_switch, bases, light):
    base = bases("dpdk", boards=2, vhost_user=True)
    first, second = base.boards
    for board in base.boards:
        virtual_switch.plug(board)
        DirectGuest.create(board, light).wait_for_login()
    terminal, address = Terminal(first), second.tenant_address

    def assert_connected():
        wait.until(
            lambda: all(board.bmc.nic()["LinkStatus"] == "LinkUp" for board in base.boards),
            "the switch to connect",
            120,
        )
        # The first waits for the path, and the second must then lose nothing.
        terminal.run(f"until ping -q -c 1 -w 1 {address}; do :; done")
        assert " 0% packet loss" in terminal.run(f"ping -q -A -c 600 -s 1472 {address}")

    assert_connected()
    for blow in (
        first.bmc.replace_backend,
        second.kill_backend,
        base.restart_daemon,
        virtual_switch.restart,
    ):
        blow()
        assert_connected()
