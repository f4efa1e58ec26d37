"""Through Ironic: the tables follow a cold migration, and go with the instance."""

import pytest

from lostwax_lab.boards import enrolment
from lostwax_lab.boards.guest import SlotGuest
from lostwax_lab.machine.hardware import MIB

from .. import osc
from ..boards.progress import finish_copy, wait_until_at_rest
from . import steps

pytestmark = pytest.mark.full

SECRET = b"a row that no later tenant may find"


def files_with_secret(pool):
    """The volume is left out, which takes long to read."""
    stores = [file for file in pool.glob("*.modules/**/*") if file.is_file()]
    return [file for file in stores if SECRET in file.read_bytes()]


def test_tables_follow_a_cold_migration_and_are_erased_at_undeploy(lab, bases, mariadb):
    alike = {"pool": "tables", **steps.equipment(mariadb)}
    (board,) = bases("north", boards=1, **alike).slots
    (vm,) = bases("south", boards=0, vms=1, **alike).slots
    for slot in (board, vm):
        enrolment.enrol(slot.base)
    lab.ironic.set_field(board.name, "driver_info/lostwax_tables_quota_mb", steps.QUOTA // MIB)
    pool = board.base.spec.pool
    empty = set(pool.rglob("*"))

    guest = SlotGuest.deploy(board, mariadb)
    guest.wait_for_login()
    finish_copy(guest)
    ledger, sql = steps.new_ledger(guest), steps.connect(guest)
    sql.run("CREATE TABLE secrets SELECT %s AS secret", SECRET.decode())
    with ledger.writing():
        ledger.await_commits(steps.COMMITS)
        console = vm.console.from_now()
        osc.run(board, "lostwax", "migrate", "--cold", "--to", vm.name, "--wait")
        ledger.hang_up()

    guest.follow(vm, console)
    guest.wait_for_login()
    assert (board.tables_pid(), board.channel_pid()) == (None, None)
    assert vm.bmc.metrics()["Modules"]["tables"]["QuotaBytes"] == steps.QUOTA
    ledger.verify()
    steps.strike(ledger, lambda: lab.kill(vm.tables_pid()))
    assert files_with_secret(pool)

    wait_until_at_rest(vm, "active")
    vm.undeploy()
    wait_until_at_rest(vm, "available")
    assert (vm.tables_pid(), vm.channel_pid()) == (None, None)
    assert set(pool.rglob("*")) == empty
