"""A real MariaDB in a real guest, on a board and on a VM slot. One goes through all the tests."""

import pytest
from pymysql.constants import ER

from lostwax_lab import wait
from lostwax_lab.boards.guest import DirectGuest
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.hardware import MIB

from ..boards.steps import KINDS, power_cycle
from . import steps

pytestmark = pytest.mark.full


def tables(slot):
    return slot.bmc.metrics()["Modules"].get("tables") or {}


def kill_module(slot):
    slot.lab.kill(slot.tables_pid())


def upgrade(slot):
    slot.bmc.replace_backend()


def kill_module_and_daemon(slot):
    with slot.base.daemon_stopped():
        kill_module(slot)


@pytest.fixture(scope="class", params=KINDS)
def guest(request, bases, mariadb):
    kind = request.param
    (slot,) = bases(f"tables-{kind}", **KINDS[kind], **steps.equipment(mariadb)).slots
    guest = DirectGuest.create(slot, mariadb)
    guest.wait_for_login()
    guest.wait_until_whole()
    return guest


@pytest.fixture(scope="class")
def ledger(guest):
    """From here on the guest has the module."""
    guest.node.bmc.set_tables(steps.QUOTA)
    power_cycle(guest)
    assert steps.has_channel(guest)
    return steps.new_ledger(guest)


class TestOffload:
    def test_it_is_off_by_default(self, guest):
        assert not steps.has_channel(guest)
        assert (guest.node.channel_pid(), guest.node.tables_pid()) == (None, None)
        sql = steps.connect(guest)
        assert sql.error("CREATE TABLE t (v INT)")
        assert "vsock" in str(sql.run("SHOW WARNINGS"))
        sql.run("CREATE TABLE t (v INT) ENGINE = InnoDB")

    @pytest.mark.usefixtures("ledger")
    def test_rows_go_to_the_host_and_not_to_the_disk(self, guest):
        def written():
            return int(guest.run("sync; cat /sys/block/vda/stat").split()[6]) * 512

        sql = steps.connect(guest)
        sql.run("CREATE TABLE large (v LONGBLOB)")
        before = written()
        sql.run("INSERT INTO large VALUES (REPEAT(RANDOM_BYTES(1024), 8192))")
        assert written() - before < MIB
        wait.until(lambda: tables(guest.node)["UsedBytes"] > 8 * MIB, "the module's report", 60)
        assert sql.number("SELECT v = REPEAT(LEFT(v, 1024), 8192) FROM large") == 1
        sql.run("DROP TABLE large")

    @pytest.mark.usefixtures("ledger")
    def test_sysbench(self, guest):
        sysbench = (
            "sysbench oltp_read_write --mysql-socket=/run/mariadb.sock --mysql-user=root "
            "--mysql-db=test --mysql-storage-engine=lostwax --table-size=2000 --threads=4"
        )
        guest.run(f"{sysbench} prepare; {sysbench} --events=100 --time=0 run")
        sql = steps.connect(guest)
        assert "ENGINE=LOSTWAX" in sql.run("SHOW CREATE TABLE sbtest1")[0][1]
        assert sql.number("SELECT COUNT(k) FROM sbtest1 FORCE INDEX (k_1)") == 2000

    @pytest.mark.parametrize("blow", [kill_module, upgrade, kill_module_and_daemon])
    def test_writers_do_not_notice_a_new_module(self, guest, ledger, blow):
        slot, before = guest.node, guest.node.tables_pid()

        def replace():
            blow(slot)
            wait.until(lambda: slot.tables_pid() not in (None, before), "a new module", 120)

        steps.strike(ledger, replace)

    def test_writers_do_not_notice_a_board_s_new_channel(self, guest, ledger):
        if not guest.node.spec.is_board:
            pytest.skip("QEMU cannot set a VM's vsock device up twice")
        steps.strike(ledger, lambda: guest.node.lab.kill(guest.node.channel_pid()))

    def test_a_killed_guest_loses_no_commit(self, guest, ledger):
        bmc = guest.node.bmc
        steps.crash(guest, ledger, lambda: bmc.reset("ForceOff"), lambda: bmc.reset("On"))

    def test_a_crash_of_the_base_loses_no_commit(self, guest, ledger):
        base = guest.node.base
        steps.crash(guest, ledger, base.crash, base.boot)

    def test_a_full_quota_is_an_sql_error_until_it_is_raised(self, guest, ledger):
        slot, sql = guest.node, steps.connect(guest)
        sql.run("CREATE TABLE filler (v MEDIUMBLOB)")
        insert = "INSERT INTO filler VALUES (REPEAT(RANDOM_BYTES(1024), 1024))"

        def set_quota(quota):
            slot.bmc.set_tables(quota)
            shown = (
                "SELECT variable_value FROM information_schema.global_status "
                "WHERE variable_name = 'lostwax_quota_bytes'"
            )
            wait.until(lambda: sql.number(shown) == quota, "the new quota", BOOT_TIMEOUT)

        set_quota((tables(slot)["UsedBytes"] // MIB + 8) * MIB)
        errors = [sql.error(insert) for _ in range(16)]
        assert set(errors) == {None, ER.RECORD_FILE_FULL}
        ledger.verify()
        set_quota(steps.QUOTA)
        sql.run(insert)
        assert sql.number("SELECT COUNT(*) FROM filler") == errors.count(None) + 1
