"""SIGKILL for the module and for MariaDB, and a module that stays away."""

import pytest
from pymysql.constants import ER

from .ledger import Ledger
from .servers import OURS

GET_ERRMSG = 1296
UNREACHABLE = (GET_ERRMSG, ER.GET_ERRNO, ER.ERROR_DURING_COMMIT)


def rounds(few, many):
    return pytest.mark.parametrize("kills", [few, pytest.param(many, marks=pytest.mark.full)])


@pytest.fixture
def ledger(server, sql):
    return Ledger(lambda: server.session("test", OURS))


@rounds(5, 100)
def test_writers_do_not_notice_a_killed_module(server, ledger, kills):
    with ledger.writing():
        for _ in range(kills):
            ledger.await_commits(20)
            server.module.restart()
        ledger.await_commits(20)
    assert ledger.errors == []
    ledger.verify()


@rounds(2, 20)
def test_a_killed_server_loses_no_commit(server, ledger, kills):
    for kill in range(kills):
        with ledger.writing():
            ledger.await_commits(40)
            if kill % 2:
                server.module.kill()
            server.kill()
        if kill % 2:
            server.module.start()
        server.start()
        ledger.verify()


def test_an_open_transaction_outlives_the_module(server, sql):
    sql.run("CREATE TABLE t (v INT PRIMARY KEY)")
    sql.run("INSERT INTO t VALUES (1)")
    sql.run("BEGIN")
    sql.run("INSERT INTO t VALUES (2)")
    server.session("test").run("INSERT INTO t VALUES (-5)")
    server.module.restart()
    sql.run("COMMIT")
    assert sql.numbers("SELECT v FROM t ORDER BY v") == [-5, 1, 2]


def test_with_no_module_the_server_starts_and_says_what_is_wrong(private):
    private.start("--lostwax-retry-seconds=1")
    sql = private.fresh("test", OURS)
    assert sql.error("CREATE TABLE t (v INT)") in (ER.CANT_CREATE_TABLE, *UNREACHABLE)
    assert str(private.module.socket) in str(sql.run("SHOW WARNINGS"))
    sql.run("CREATE TABLE other (v INT) ENGINE = InnoDB")

    private.module.start()
    sql.run("CREATE TABLE t (v INT)")
    sql.run("INSERT INTO t VALUES (1)")
    private.module.kill()
    assert sql.error("SELECT * FROM t") in UNREACHABLE
    assert sql.error("DROP TABLE t")

    private.module.start()
    assert sql.numbers("SELECT v FROM t") == [1]
