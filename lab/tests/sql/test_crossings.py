"""The round trips that docs/mariadb.md promises."""

import pytest

ROWS = ", ".join(f"({-number}, 0, {-number}, REPEAT('x', 50000))" for number in range(1, 40))
COSTS = {
    "INSERT INTO t (k, pad) VALUES (1, REPEAT('x', 500000))": 1,
    f"INSERT INTO t VALUES {ROWS}": 1,
    f"BEGIN; INSERT INTO t VALUES {ROWS}; COMMIT": 2,
    "BEGIN; INSERT INTO t (k) VALUES (1); INSERT INTO t (k) VALUES (2), (3); COMMIT": 1,
    "SELECT * FROM t WHERE id = 7": 1,
    "SELECT * FROM t WHERE u = 7": 1,
    "SELECT COUNT(*) FROM t": 1,
    "SELECT MAX(k) FROM t": 1,
    "SELECT * FROM t WHERE id BETWEEN 100 AND 300": 1,
    "SELECT * FROM t FORCE INDEX (k) WHERE k BETWEEN 3 AND 6": 2,
    "SELECT SUM(k) FROM t": 3,
    "UPDATE t SET k = k + 1 WHERE id = 7": 2,
    "UPDATE t SET k = k + 1": 4,
    "UPDATE t FORCE INDEX (k) SET k = k + 1 WHERE k BETWEEN 3 AND 6": 3,
    "SELECT * FROM t WHERE id BETWEEN 100 AND 300 ORDER BY pad, -k": 1,
    "DELETE FROM t WHERE k < 2": 3,
}


def round_trips(sql):
    return int(sql.run("SHOW STATUS LIKE 'Lostwax_round_trips'")[0][1])


@pytest.mark.parametrize("script", COSTS, ids=lambda script: script[:60])
def test_a_statement_crosses_no_more_than_it_must(sql, script):
    sql.run(
        "CREATE TABLE t "
        "(id INT AUTO_INCREMENT PRIMARY KEY, k INT, u INT UNIQUE, pad LONGBLOB, KEY (k))"
    )
    sql.run("INSERT INTO t SELECT seq, seq % 100, seq, '' FROM seq_1_to_3000")
    before = round_trips(sql)
    for statement in script.split("; "):
        sql.run(statement)
    assert round_trips(sql) - before == COSTS[script]
