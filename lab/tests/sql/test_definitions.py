"""A table's definition is on the guest's disk and its rows are on the host. They stay together."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymysql.constants import ER

from lostwax_lab import wait

from .servers import OURS, PATIENCE

# How long a statement waits for a module that has never answered.
FIRST_PATIENCE = 3
# How often a wait for a stalled one looks for a KILL.
KILL_POLL = 1


def syncs(sql, engine, statement):
    """The least of three, since the server also syncs by itself."""
    counts = []
    for _ in range(3):
        sql.run("DROP TABLE IF EXISTS t, u")
        sql.run(f"CREATE TABLE t (id INT) ENGINE={engine}")
        before = int(sql.run("SHOW GLOBAL STATUS LIKE 'Syncs'")[0][1])
        sql.run(statement)
        counts.append(int(sql.run("SHOW GLOBAL STATUS LIKE 'Syncs'")[0][1]) - before)
    return min(counts)


@pytest.mark.parametrize(
    "statement", ["RENAME TABLE t TO u", "ALTER TABLE t RENAME u", "ALTER TABLE t ADD v INT"]
)
def test_a_renamed_definition_is_synced_before_the_answer(sql, statement):
    assert syncs(sql, OURS, statement) > syncs(sql, "MEMORY", statement)


def test_the_recovery_of_an_alter_waits_for_a_late_module(private):
    private.module.start()
    private.start()
    sql, reader = private.fresh("test", OURS), private.session("test")
    sql.run("CREATE TABLE t SELECT 1 id")
    reader.run("BEGIN")
    reader.run("SELECT * FROM t")
    with ThreadPoolExecutor() as threads:
        threads.submit(sql.error, "ALTER TABLE t ADD v INT DEFAULT 2")
        copied = "SELECT ID FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock'"
        wait.until(lambda: reader.run(copied), "the copy", PATIENCE, 0.01)
        private.kill()
        private.module.kill()

        private.module.socket.unlink()
        with socket.socket(socket.AF_UNIX) as door:
            door.bind(str(private.module.socket))
            door.listen()
            door.settimeout(PATIENCE)
            started = threads.submit(private.start)
            door.accept()[0].close()
        time.sleep(FIRST_PATIENCE + 0.5)
        private.module.start()
        started.result()
    assert private.session("test").run("SELECT * FROM t") == [("1", "2")]


def test_kill_does_not_part_a_table_from_its_name(server, sql):
    sql.run("CREATE TABLE t SELECT 1 id")
    other = server.session("test")
    trips = "SHOW STATUS LIKE 'Lostwax_round_trips'"
    before = other.run(trips)
    with ThreadPoolExecutor() as threads:
        server.module.process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(server.module.process.pid, os.WUNTRACED)
            threads.submit(sql.error, "RENAME TABLE t TO u")
            wait.until(lambda: other.run(trips) != before, "the rename", PATIENCE, 0.01)
            other.run(f"KILL QUERY {sql.id}")
            time.sleep(2.5 * KILL_POLL)
        finally:
            server.module.process.send_signal(signal.SIGCONT)
    ((name,),) = other.run("SHOW TABLES")
    assert other.numbers(f"SELECT id FROM {name}") == [1]


@pytest.mark.parametrize(
    ("use", "error"), [("SELECT * FROM t", None), ("DELETE FROM t", ER.LOCK_WAIT_TIMEOUT)]
)
def test_a_savepoint_lets_go_of_a_table_that_was_only_read(server, sql, use, error):
    sql.run("CREATE TABLE t SELECT 1 id")
    for statement in ("START TRANSACTION WITH CONSISTENT SNAPSHOT", "SAVEPOINT s", use):
        sql.run(statement)
    sql.run("ROLLBACK TO s")
    assert server.session("test").error("DROP TABLE t NOWAIT") == error
