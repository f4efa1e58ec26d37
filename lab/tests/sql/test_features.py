"""What the server builds on top of an engine, and the locks that it relies on for that."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pymysql.constants import ER

from lostwax_lab import wait

from .servers import PATIENCE

SCRIPTS = {
    "virtual columns": """
        CREATE TABLE t (id INT PRIMARY KEY, a INT, b TEXT, twice INT AS (2 * a), \
            loud TEXT AS (UPPER(b)), kept INT AS (a + 1) STORED, UNIQUE (twice), KEY (loud(3)));
        INSERT INTO t (id, a, b) VALUES (1, 1, 'one'), (2, 2, 'two'), (3, NULL, NULL);
        ! INSERT INTO t (id, a) VALUES (4, 2), (5, 5);
        SHOW WARNINGS;
        UPDATE t SET id = id + 10;
        UPDATE t SET a = a + 10, b = CONCAT(b, b) WHERE twice > 2;
        REPLACE INTO t (id, a, b) VALUES (11, 12, 'both');
        INSERT INTO t (id, a) VALUES (7, 12) ON DUPLICATE KEY UPDATE b = 'again';
        INSERT INTO t (id, a, b) VALUES (20, 20, 'gone');
        DELETE FROM t WHERE id = 20;
        SELECT * FROM t FORCE INDEX (loud) WHERE loud >= '' OR loud IS NULL;
        SELECT twice, MAX(kept) FROM t GROUP BY twice;
    """,
    "long unique keys": """
        CREATE TABLE t (v TEXT, n INT, UNIQUE (v));
        INSERT INTO t VALUES (REPEAT('a', 9000), 1), ('b', 2), (NULL, 3), (NULL, 4);
        ! INSERT INTO t VALUES ('c', 5), ('B ', 6);
        ! UPDATE t SET v = 'b' WHERE n = 1;
        INSERT IGNORE INTO t VALUES ('b', 7), ('d', 8), ('d', 9);
        REPLACE INTO t VALUES ('d', 10);
        INSERT INTO t VALUES ('b', 0) ON DUPLICATE KEY UPDATE n = 11, v = 'e';
        DELETE FROM t WHERE n = 1;
        ! ALTER TABLE t MODIFY v TEXT NOT NULL;
        ALTER TABLE t ADD PRIMARY KEY (n);
        SELECT * FROM t;
    """,
    "periods and versions": """
        CREATE TABLE t (id INT, s DATE, e DATE, PERIOD FOR p (s, e), \
            PRIMARY KEY (id, p WITHOUT OVERLAPS));
        INSERT INTO t VALUES (1, '2020-01-01', '2021-01-01');
        ! INSERT INTO t VALUES (1, '2020-06-01', '2022-01-01');
        DELETE FROM t FOR PORTION OF p FROM '2020-03-01' TO '2020-04-01';
        SELECT * FROM t;
        CREATE TABLE u (k INT, v INT, UNIQUE (k)) WITH SYSTEM VERSIONING;
        INSERT INTO u VALUES (1, 1), (2, 2);
        UPDATE u SET v = v + 10;
        REPLACE INTO u VALUES (1, 5);
        DELETE FROM u WHERE k = 2;
        SELECT k, v FROM u FOR SYSTEM_TIME ALL;
    """,
    "temporary tables in a transaction": """
        CREATE TABLE t (id INT PRIMARY KEY);
        BEGIN;
        SELECT * FROM t;
        CREATE TEMPORARY TABLE brief (id INT AUTO_INCREMENT PRIMARY KEY, v INT, KEY (v)) SELECT 1 v;
        SAVEPOINT half;
        INSERT INTO brief (v) VALUES (2), (3);
        INSERT INTO t SELECT v FROM brief;
        SELECT * FROM brief WHERE v > 1;
        DROP TEMPORARY TABLE brief;
        ROLLBACK TO half;
        INSERT INTO t VALUES (9);
        COMMIT;
        CREATE TEMPORARY TABLE brief SELECT * FROM t;
        ALTER TABLE brief ADD KEY (id);
        TRUNCATE brief;
        SELECT * FROM t UNION ALL SELECT * FROM brief;
    """,
    "a duplicate that is found late": """
        CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, u INT UNIQUE, v TINYINT);
        INSERT INTO t (u) VALUES (1), (2);
        ! INSERT INTO t (u) VALUES (1);
        SELECT LAST_INSERT_ID(), ROW_COUNT();
        ! INSERT INTO t (id, u) VALUES (20, 7), (30, 2), (40, 8), (1, 9);
        SHOW WARNINGS;
        ! INSERT INTO t (u, v) VALUES (5, 0), (1, 0), (6, 999);
        SHOW WARNINGS;
        ! INSERT INTO t (u) VALUES (1), (3) RETURNING id;
        INSERT INTO t (u) VALUES (3) RETURNING id;
    """,
}
RIVALS = {
    "SELECT * FROM t WHERE k BETWEEN 10 AND 20 FOR UPDATE": "INSERT INTO t (id, k) VALUES (9, 15)",
    "SELECT * FROM t WHERE id > 1 LOCK IN SHARE MODE": "INSERT INTO t (id) VALUES (9)",
    "SELECT * FROM t WHERE id = 9 FOR UPDATE": "INSERT INTO t (id) VALUES (9)",
    "INSERT INTO t (id) SELECT MAX(k) FROM t": "UPDATE t SET k = 0 WHERE id = 2",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_has_the_results_of_innodb(twins, name):
    twins.play(SCRIPTS[name])
    assert twins.sessions[0].run("CHECK TABLE t")[0][3] == "OK"


def test_an_index_merge_sees_virtual_columns(sql):
    sql.run(
        "CREATE TABLE t (id INT PRIMARY KEY, x INT AS (id + 1), y INT AS (500 - x), "
        "KEY (x DESC), KEY (y DESC))"
    )
    sql.run("INSERT INTO t (id) SELECT seq FROM seq_1_to_500")
    query = "SELECT id FROM t FORCE INDEX (x, y) WHERE x BETWEEN 3 AND 6 OR y BETWEEN 3 AND 6"
    assert sql.run(f"EXPLAIN {query}")[0][3] == "index_merge"
    assert sql.numbers(query) == [2, 3, 4, 5, 493, 494, 495, 496]


@pytest.fixture
def pair(server, sql):
    sql.run("CREATE TABLE t (id INT PRIMARY KEY, k INT, v TEXT, KEY (k), UNIQUE (v))")
    sql.run("INSERT INTO t (id, k) VALUES (1, 10), (2, 20)")
    other = server.session("test")
    other.run("SET lostwax_lock_wait_timeout = 0")
    return sql, other


@pytest.mark.parametrize("read", RIVALS)
def test_what_a_locking_read_has_seen_stays_so(pair, read):
    first, second = pair
    first.run("BEGIN")
    first.run(read)
    assert second.error(RIVALS[read]) == ER.LOCK_WAIT_TIMEOUT
    first.run("COMMIT")
    second.run(RIVALS[read])


def test_serializable_locks_what_it_reads(pair):
    first, second = pair
    first.run("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
    first.run("BEGIN")
    assert first.number("SELECT COUNT(*) FROM t") == 2
    assert second.error("INSERT INTO t (id) VALUES (9)") == ER.LOCK_WAIT_TIMEOUT


def test_read_committed_keeps_only_the_locks_of_rows_that_match(pair):
    first, second = pair
    first.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    first.run("BEGIN")
    first.run("UPDATE t SET k = 11 WHERE k + 0 = 10")
    second.run("INSERT INTO t (id) VALUES (9)")
    assert second.numbers("SELECT id FROM t ORDER BY id FOR UPDATE SKIP LOCKED") == [2, 9]
    second.run("SET lostwax_lock_wait_timeout = DEFAULT")
    assert second.error("SELECT * FROM t FOR UPDATE NOWAIT") == ER.LOCK_WAIT_TIMEOUT


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_long_unique_key_holds_between_sessions(pair, level):
    first, second = pair
    for session in pair:
        session.run(f"SET SESSION TRANSACTION ISOLATION LEVEL {level}")
    second.run("SET lostwax_lock_wait_timeout = DEFAULT")
    first.run("BEGIN")
    first.run("INSERT INTO t (id, v) VALUES (3, 'same')")
    with ThreadPoolExecutor() as threads:
        late = threads.submit(second.error, "INSERT INTO t (id, v) VALUES (4, 'SAME')")
        waiters = "SHOW STATUS LIKE 'Lostwax_lock_waiters'"
        wait.until(lambda: first.run(waiters)[0][1] == "1", "the rival to wait", PATIENCE, 0.01)
        first.run("COMMIT")
        assert late.result() == ER.DUP_ENTRY
