"""The engine's bounds on memory, and what it leaves on the host after a crash."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymysql.constants import ER

from lostwax_lab import wait

from .servers import OURS, PATIENCE

MIB = 1 << 20
ENGINE_ERROR = 1296


def status(sql, name):
    return int(sql.run(f"SHOW STATUS LIKE 'Lostwax_{name}'")[0][1])


def failure(sql, statement):
    assert sql.error(statement) == ENGINE_ERROR
    return sql.run("SHOW ERRORS")[0][2]


@pytest.fixture
def tight(private):
    """A session of a server with little memory, and a table that needs more than that."""
    private.module.start()
    private.start(f"--lostwax-transaction-bytes={MIB}", f"--lostwax-history-bytes={MIB}")
    sql = private.fresh("test", OURS)
    sql.run("CREATE TABLE t (id INT PRIMARY KEY, k INT, pad BLOB, KEY (k))")
    for first in range(0, 400, 20):
        sql.run(f"INSERT INTO t SELECT {first} + seq, seq, REPEAT('x', 9000) FROM seq_1_to_20")
    return sql


def test_copies_are_not_bound_by_the_limit_of_a_transaction(tight):
    assert "lostwax_transaction_bytes" in failure(tight, "DELETE FROM t")
    used = status(tight, "used_bytes")
    assert tight.error("ALTER TABLE t ADD UNIQUE (k)") == ER.DUP_ENTRY
    late_duplicate = "CREATE TABLE u (PRIMARY KEY (id)) SELECT id % 399 id, pad FROM t"
    assert tight.error(late_duplicate) == ER.DUP_ENTRY
    assert status(tight, "used_bytes") == used
    tight.run("ALTER TABLE t ADD UNIQUE (k, id), ADD UNIQUE (id, pad)")
    tight.run("CREATE TABLE u SELECT * FROM t")
    assert tight.number("SELECT SUM(LENGTH(pad)) FROM u") == 400 * 9000
    assert [row[3] for row in tight.run("CHECK TABLE t, u")] == ["OK", "OK"]


def test_a_snapshot_that_has_lost_its_history_fails(private, tight):
    reader = private.session("test")
    reader.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    for k in range(1, 11):
        tight.run(f"DELETE FROM t WHERE k = {k}")
    assert 0 < status(tight, "history_used_bytes") <= MIB
    assert "lostwax_history_bytes" in failure(reader, "SELECT COUNT(*) FROM t")
    reader.run("COMMIT")
    assert reader.number("SELECT COUNT(*) FROM t") == 200
    assert status(tight, "history_used_bytes") == 0


def test_a_crash_leaves_no_half_made_or_temporary_table(private, tight):
    used = status(tight, "used_bytes")
    tight.run("CREATE TEMPORARY TABLE brief SELECT * FROM t LIMIT 20")
    watcher = private.session("test")
    watcher.run("DO GET_LOCK('gate', 0)")
    with ThreadPoolExecutor() as threads:
        stops = f"id < 300 OR GET_LOCK('gate', {PATIENCE})"
        threads.submit(tight.error, f"CREATE TABLE u SELECT * FROM t WHERE {stops}")
        wait.until(lambda: status(watcher, "used_bytes") > used + MIB, "a part", PATIENCE, 0.01)
        private.kill()
    private.start()
    sql = private.session("test")
    assert sql.run("SHOW TABLES") == [("t",)]
    assert sql.number("SELECT COUNT(*) FROM t") == 400
    assert status(sql, "used_bytes") == used


def test_a_commit_that_is_killed_in_a_stalled_module_is_whole_or_absent(private, tight):
    writer = private.session("test")
    trips = status(tight, "round_trips")
    private.module.process.send_signal(signal.SIGSTOP)
    os.waitpid(private.module.process.pid, os.WUNTRACED)
    with ThreadPoolExecutor() as threads:
        text = threads.submit(failure, writer, "INSERT INTO t (id) VALUES (-1), (-2)")
        wait.until(lambda: status(tight, "round_trips") > trips, "the commit", PATIENCE, 0.01)
        tight.run(f"KILL QUERY {writer.id}")
        assert "whole or not at all" in text.result()
    private.module.process.send_signal(signal.SIGCONT)
    seen = tight.numbers("SELECT id FROM t WHERE id < 0")
    assert seen in ([], [-2, -1])
    private.module.restart()
    assert tight.numbers("SELECT id FROM t WHERE id < 0") == seen


def test_the_binary_log_replays_to_the_same_rows(private):
    private.module.start()
    private.start("--log-bin=log")
    sql = private.fresh("test", OURS)
    sql.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v TEXT)")
    sql.run("CREATE TABLE heap (v INT)")
    sql.run("INSERT INTO t (v) VALUES ('a'), ('b'), (UUID())")
    for rows in ("(1, 'again')", "(9, 'new'), (2, 'again')"):
        assert sql.error(f"INSERT INTO t VALUES {rows}") == ER.DUP_ENTRY
    sql.run("INSERT INTO heap SELECT id FROM t")
    sql.run("UPDATE t, heap SET id = id + 10, heap.v = 0 WHERE id = heap.v AND id > 1")
    sql.run("DELETE FROM heap LIMIT 1")
    rows = sql.run("SELECT * FROM t, heap")
    sql.run("FLUSH LOGS")
    private.client("mariadb", stdin=private.client("mariadb-binlog", private.data / "log.000001"))
    assert sql.run("SELECT * FROM t, heap") == rows


def test_a_copy_whose_last_part_finds_the_quota_full_is_dropped(private):
    private.module.quota = "4M"
    private.module.start()
    private.start()
    sql = private.fresh("test", OURS)
    copy = "CREATE TABLE t SELECT REPEAT(RANDOM_BYTES(1000), 100) v FROM seq_1_to_60"
    assert sql.error(copy) == ER.RECORD_FILE_FULL
    assert sql.run("SHOW TABLES") == []


def test_too_long_a_row_is_refused(sql):
    sql.run("CREATE TABLE t (v LONGBLOB)")
    assert "64 MiB" in failure(sql, f"INSERT INTO t VALUES (REPEAT('x', {64 * MIB}))")
