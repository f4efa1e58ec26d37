"""Several sessions at once. InnoDB passes these tests too."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pymysql
import pytest
from pymysql.constants import ER

from lostwax_lab import wait

from .servers import PATIENCE

# After these, an application runs its transaction again.
CONFLICTS = (ER.LOCK_DEADLOCK, ER.CHECKREAD)
VALUES = "SELECT v FROM t ORDER BY id"


@pytest.fixture
def pair(server, sql):
    sql.run("CREATE TABLE t (id INT PRIMARY KEY, v INT, u CHAR(9) UNIQUE, KEY (v))")
    sql.run("INSERT INTO t (id, v) VALUES (1, 10), (2, 20), (3, 30)")
    return server.session("test"), server.session("test")


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def begin(sql, threads):
    """Starts a statement that may have to wait. Its future gives the error's number, or None."""

    def start(session, statement):
        future = threads.submit(session.error, statement)
        waiting = (
            "SELECT 1 FROM information_schema.processlist "
            f"WHERE id = {session.id} AND command = 'Query' AND time_ms > 50"
        )
        wait.until(lambda: future.done() or sql.run(waiting), statement, PATIENCE, 0.01)
        return future

    return start


def test_a_transaction_is_seen_whole_or_not_at_all(pair):
    writer, reader = pair
    writer.run("BEGIN")
    writer.run("UPDATE t SET v = v + 1")
    writer.run("INSERT INTO t (id, v) VALUES (4, 40)")
    assert reader.numbers(VALUES) == [10, 20, 30]
    writer.run("COMMIT")
    assert reader.numbers(VALUES) == [11, 21, 31, 40]


@pytest.mark.parametrize(
    ("level", "later"), [("REPEATABLE READ", [10, 20, 30]), ("READ COMMITTED", [5, 12, 30])]
)
def test_each_way_to_a_row_sees_the_same_snapshot(pair, level, later):
    writer, reader = pair
    reader.run(f"SET TRANSACTION ISOLATION LEVEL {level}")
    reader.run("BEGIN")
    assert reader.number("SELECT v FROM t WHERE id = 3") == 30
    for change in ("UPDATE t SET v = v + 1 WHERE id = 1",) * 2:
        writer.run(change)
    writer.run("DELETE FROM t WHERE id = 2")
    writer.run("INSERT INTO t (id, v) VALUES (0, 5)")
    assert reader.numbers(VALUES) == later
    assert reader.numbers(f"{VALUES} DESC") == later[::-1]
    by_index = "FROM t FORCE INDEX (v) WHERE v > 0"
    assert reader.numbers(f"SELECT v {by_index} ORDER BY v") == later
    assert reader.numbers(f"SELECT v + COALESCE(u, 0) {by_index} ORDER BY v DESC") == later[::-1]
    assert reader.numbers("SELECT v FROM t WHERE id = 2") == [20] * (20 in later)
    assert reader.number("SELECT MIN(v) FROM t") == later[0]


def test_a_consistent_snapshot_begins_at_once(pair):
    writer, reader = pair
    reader.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    writer.run("INSERT INTO t (id, v) VALUES (4, 40)")
    assert reader.number("SELECT COUNT(*) FROM t") == 3
    writer.run("DELETE FROM t")
    assert reader.numbers(VALUES) == [10, 20, 30]


@pytest.mark.parametrize("where", ["id = 1", "v < 15", "id + 0 = 1"])
def test_no_update_is_lost(pair, begin, where):
    first, second = pair
    for session in pair:
        session.run("BEGIN")
        session.run(VALUES)
    first.run("UPDATE t SET v = v + 1 WHERE id = 1")
    late = begin(second, f"UPDATE t SET v = v + 2 WHERE {where}")
    first.run("COMMIT")
    error = late.result() or second.error("COMMIT")
    assert error in (None, *CONFLICTS)
    assert first.numbers(VALUES) == [11 if error else 13, 20, 30]


def test_a_locking_read_waits_and_sees_the_newest_row(pair, begin):
    first, second = pair
    first.run("BEGIN")
    first.run("SELECT v FROM t WHERE id = 1 FOR UPDATE")
    late = begin(second, "SELECT v INTO @seen FROM t WHERE id = 1 FOR UPDATE")
    first.run("UPDATE t SET v = 11 WHERE id = 1")
    first.run("COMMIT")
    assert late.result() is None
    assert second.number("SELECT @seen") == 11


@pytest.mark.parametrize("where", ["id > 2", "v BETWEEN 30 AND 50"])
def test_a_locked_range_takes_no_new_row(pair, engine, where):
    first, second = pair
    first.run("BEGIN")
    assert first.numbers(f"SELECT v FROM t WHERE {where} FOR UPDATE") == [30]
    second.run(f"SET {engine}_lock_wait_timeout = 0")
    assert second.error("INSERT INTO t (id, v) VALUES (4, 40)") == ER.LOCK_WAIT_TIMEOUT


def test_skip_locked_shares_out_a_queue(pair):
    for session, taken in zip(pair, (10, 20), strict=True):
        session.run("BEGIN")
        assert session.number(f"{VALUES} LIMIT 1 FOR UPDATE SKIP LOCKED") == taken


def test_serializable_allows_no_write_skew(pair, threads):
    for session in pair:
        session.run("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        session.run("BEGIN")
        session.run("SELECT SUM(v) FROM t")
    updates = (f"UPDATE t SET v = v - 60 WHERE id = {number}" for number in (1, 2))
    errors = threads.map(lambda session, update: session.error(update), pair, updates)
    assert set(errors) == {None, ER.LOCK_DEADLOCK}


def test_writers_of_different_rows_do_not_wait(pair):
    for number, session in enumerate(pair, 1):
        session.run("BEGIN")
        session.run(f"UPDATE t SET v = {number} WHERE id = {number}")
        session.run(f"INSERT INTO t VALUES ({number + 10}, 7, '{number}')")
    for session in pair:
        session.run("COMMIT")
    assert pair[0].numbers(VALUES) == [1, 2, 30, 7, 7]


@pytest.mark.parametrize("rival", ["(7, 2, 'other')", "(8, 2, 'SAME ')"])
@pytest.mark.parametrize(
    ("end", "error", "kept"), [("COMMIT", ER.DUP_ENTRY, 1), ("ROLLBACK", None, 2)]
)
def test_one_of_two_takes_a_unique_value(pair, begin, rival, end, error, kept):
    first, second = pair
    first.run("BEGIN")
    first.run("INSERT INTO t VALUES (7, 1, 'same')")
    late = begin(second, f"INSERT INTO t VALUES {rival}")
    first.run(end)
    assert late.result() == error
    assert first.numbers("SELECT v FROM t WHERE id > 3") == [kept]


def test_a_deadlock_rolls_one_side_back(pair, threads):
    for number, session in enumerate(pair, 1):
        session.run("BEGIN")
        session.run(f"UPDATE t SET v = {number} WHERE id = {number}")
    crossing = ("UPDATE t SET v = 1 WHERE id = 2", "UPDATE t SET v = 2 WHERE id = 1")
    errors = list(threads.map(lambda session, update: session.error(update), pair, crossing))
    assert set(errors) == {None, ER.LOCK_DEADLOCK}
    for session in pair:
        session.run("COMMIT")
    winner = errors.index(None) + 1
    assert pair[0].numbers(VALUES) == [winner, winner, 30]


def test_a_lock_time_out_undoes_the_statement_alone(pair, engine):
    first, second = pair
    first.run("BEGIN")
    first.run("UPDATE t SET v = 31 WHERE id = 3")
    second.run(f"SET {engine}_lock_wait_timeout = 1")
    second.run("BEGIN")
    second.run("UPDATE t SET v = 11 WHERE id = 1")
    assert second.error("UPDATE t SET v = 0") == ER.LOCK_WAIT_TIMEOUT
    for session in pair:
        session.run("COMMIT")
    assert first.numbers(VALUES) == [11, 20, 31]


def test_a_wait_can_be_killed_and_a_lost_client_frees_its_locks(pair, begin):
    first, second = pair
    first.run("BEGIN")
    first.run("UPDATE t SET v = 0")
    late = begin(second, "DELETE FROM t")
    first.run(f"KILL QUERY {second.id}")
    assert late.result() == ER.QUERY_INTERRUPTED
    first.close()
    second.run("UPDATE t SET v = v + 1")
    assert second.numbers(VALUES) == [11, 21, 31]


def test_an_old_snapshot_never_takes_a_rebuilt_table_for_empty(sql, pair):
    reader, _ = pair
    sql.run("CREATE TABLE other (v INT)")
    reader.run("BEGIN")
    reader.run("SELECT * FROM other")
    sql.run("ALTER TABLE t MODIFY v BIGINT")
    table_definition_changed = 1412
    if reader.error(VALUES) != table_definition_changed:
        assert reader.numbers(VALUES) == [10, 20, 30]


def test_auto_increment_gives_no_number_twice(server, sql, threads):
    sql.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, who INT)")

    def insert(who):
        session = server.session("test")
        for _ in range(25):
            session.run(f"INSERT INTO t (who) VALUES ({who}), ({who})")
            ids = f"{session.insert_id}, {session.insert_id + 1}"
            assert session.numbers(f"SELECT who FROM t WHERE id IN ({ids})") == [who, who]

    list(threads.map(insert, range(6)))
    assert sql.number("SELECT COUNT(*) FROM t") == 300


@pytest.mark.parametrize("transfers", [60, pytest.param(1500, marks=pytest.mark.full)])
def test_transfers_keep_the_total(server, sql, threads, transfers):
    sql.run("CREATE TABLE t (id INT PRIMARY KEY, v INT, KEY (v))")
    sql.run("INSERT INTO t SELECT seq, 100 FROM seq_0_to_7")

    def transfer(session, giver, taker):
        session.run("BEGIN")
        balance = session.number(f"SELECT v FROM t WHERE id = {giver} FOR UPDATE")
        session.run(f"UPDATE t SET v = {balance - 1} WHERE id = {giver}")
        session.run(f"UPDATE t SET v = v + 1 WHERE id = {taker}")
        session.run("COMMIT")

    def teller(seed):
        session, random, done = server.session("test"), Random(seed), []
        while len(done) < transfers:
            accounts = random.sample(range(8), 2)
            try:
                transfer(session, *accounts)
                done.append(accounts)
            except pymysql.MySQLError as error:
                assert error.args[0] in CONFLICTS  # noqa: PT017
                session.run("ROLLBACK")
        return done

    tellers = [threads.submit(teller, seed) for seed in range(5)]
    while not all(each.done() for each in tellers):
        for index in ("PRIMARY", "v"):
            audit = f"SELECT COUNT(*), SUM(v) FROM t FORCE INDEX ({index})"
            assert sql.run(audit) == [("8", "800")]
    expected = [100] * 8
    for giver, taker in (accounts for each in tellers for accounts in each.result()):
        expected[giver] -= 1
        expected[taker] += 1
    assert sql.numbers(VALUES) == expected
