"""The programs that people point at a MariaDB."""

import re

import pytest

from lostwax_lab import host

from .servers import PEER
from .workload import Workload

ROWS = 2000
OTHER_WORKLOADS = (
    *("oltp_delete", "oltp_insert", "oltp_point_select", "oltp_read_only", "oltp_update_index"),
    *("oltp_update_non_index", "oltp_write_only", "select_random_points", "select_random_ranges"),
)


def engines_of(session):
    query = "SELECT DISTINCT engine FROM information_schema.tables WHERE table_schema = DATABASE()"
    return [name for (name,) in session.run(query)]


@pytest.mark.parametrize(
    "workload",
    ["oltp_read_write", *(pytest.param(it, marks=pytest.mark.full) for it in OTHER_WORKLOADS)],
)
def test_sysbench(server, sql, engine, workload):
    def sysbench(verb):
        return host.run(
            *("sysbench", workload, f"--mysql-socket={server.socket}", "--mysql-user=root"),
            *("--mysql-db=test", f"--mysql-storage-engine={engine}", f"--table-size={ROWS}"),
            *("--threads=4", "--events=400", "--time=0", "--rand-seed=1", verb),
        )

    sysbench("prepare")
    assert engines_of(sql) == [engine]
    assert re.search(r"total number of events:\s+400\n", sysbench("run"))
    by_key, by_index = (
        sorted(sql.run(f"SELECT id, k FROM sbtest1 FORCE INDEX ({index}) WHERE {column} >= 0"))
        for index, column in (("PRIMARY", "id"), ("k_1", "k"))
    )
    assert by_key == by_index
    if workload == "oltp_delete":
        assert ROWS - 400 <= len(by_key) < ROWS
    else:
        assert len(by_key) == ROWS + 400 * (workload == "oltp_insert")
    sysbench("cleanup")
    assert engines_of(sql) == []


@pytest.mark.parametrize("locking", ["--single-transaction", "--lock-tables"])
def test_a_dump_loads_again(server, engine, twins, locking):
    def contents(session):
        names = [name for (name,) in session.run("SHOW TABLES")]
        return {name: sorted(session.run(f"SELECT * FROM {name}"), key=repr) for name in names}

    Workload(twins, 1001).play(100)
    twins.run("SET autocommit = 1")
    original, copy = twins.sessions[0], server.fresh("copy", PEER)
    dump = server.client("mariadb-dump", locking, "--hex-blob", "ours")
    server.client("mariadb", "copy", stdin=dump)
    assert engines_of(copy) == [engine]
    assert contents(copy) == contents(original)
    assert all(contents(copy).values())


def test_a_table_goes_to_innodb_and_back(sql, engine):
    sql.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v TEXT, KEY (v(5)))")
    sql.run("INSERT INTO t SELECT seq, REPEAT(MD5(seq), seq) FROM seq_1_to_300")
    before = sql.run("CHECKSUM TABLE t")
    for each in (PEER, engine):
        sql.run(f"ALTER TABLE t ENGINE = {each}")
        assert (engines_of(sql), sql.run("CHECKSUM TABLE t")) == ([each], before)
    for verb in ("ANALYZE", "CHECK", "OPTIMIZE"):
        assert sql.run(f"{verb} TABLE t")[-1][2:] == ("status", "OK"), verb
    assert sql.run("CHECKSUM TABLE t") == before
