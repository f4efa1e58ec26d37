"""A base server with all the boards that it can hold."""

import pytest

from lostwax_lab.boards.guest import DirectGuest
from lostwax_lab.boards.spec import MAX_BOARDS
from lostwax_lab.instance import BOOT_TIMEOUT

pytestmark = pytest.mark.full


def test_sixteen_tenants_run_side_by_side(bases, light):
    base = bases("sixteen", boards=MAX_BOARDS)
    guests = [DirectGuest.create(board, light) for board in base.boards]
    for guest in guests:
        guest.wait_for_login()
        guest.wait_for_ssh()
        guest.run("hostname | dd of=/dev/vda bs=1M seek=512 conv=fsync")
    backends = {board.backend_pid() for board in base.boards}
    assert len(backends) == MAX_BOARDS

    base.restart_daemon()
    assert {board.backend_pid() for board in base.boards} == backends
    for guest, neighbour in zip(guests, [*guests[1:], guests[0]], strict=True):
        guest.wait_until_whole(BOOT_TIMEOUT)
        guest.node.bmc.replace_backend()
        written = "dd if=/dev/vda bs=1M skip=512 count=1 iflag=direct status=none | tr -d '\\0'"
        assert guest.run(f"ping -c 1 -w 60 {neighbour.address} > /dev/null; {written}") == (
            guest.node.name
        )
