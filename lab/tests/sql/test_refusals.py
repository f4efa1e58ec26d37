"""What the engine cannot do is an error with MariaDB's number for it, and changes nothing."""

import pytest

from .servers import OURS

CREATIONS = {
    "(a INT, FOREIGN KEY (a) REFERENCES t (id))": 1178,
    "(a INT REFERENCES t (id))": 1178,
    "(a TEXT, FULLTEXT (a))": 1214,
    "(a POINT NOT NULL, SPATIAL (a))": 1464,
    "(a INT PRIMARY KEY) PARTITION BY HASH (a) PARTITIONS 2": 1572,
    "(a VARBINARY(4000) PRIMARY KEY)": 1071,
}
STATEMENTS = {
    **{f"CREATE TABLE u {definition}": error for definition, error in CREATIONS.items()},
    "ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES t (id)": 1178,
    "ALTER TABLE t ADD FULLTEXT (v)": 1214,
    "ALTER TABLE t ADD w INT, ALGORITHM = INSTANT": 1845,
    "CREATE SEQUENCE u": 1478,
    "HANDLER t OPEN": 1031,
    "INSERT DELAYED INTO t VALUES (2, '')": 1616,
    "INSERT INTO t VALUES (2, ''), (3, REPEAT('x', 65 << 20))": 1296,
}


@pytest.fixture
def table(sql):
    def state():
        return [
            sql.run(query) for query in ("SHOW TABLES", "SHOW CREATE TABLE t", "CHECKSUM TABLE t")
        ]

    sql.run("CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT)")
    sql.run("INSERT INTO t VALUES (1, 'one')")
    before = state()
    yield
    assert state() == before


pytestmark = pytest.mark.usefixtures("table")


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_statement_is_refused(sql, statement):
    assert sql.error(statement) == STATEMENTS[statement], sql.run("SHOW WARNINGS")


def test_xa_is_refused(sql):
    sql.run("XA START 'x'")
    assert sql.error("INSERT INTO t VALUES (2, '')") == 1178
    sql.run("XA END 'x'")
    sql.run("XA COMMIT 'x' ONE PHASE")


def test_a_transaction_past_its_limit_names_the_setting(sql):
    sql.run("SET GLOBAL lostwax_transaction_bytes = 1 << 20")
    try:
        assert sql.error("INSERT INTO t SELECT seq, REPEAT('x', 1000) FROM seq_2_to_5000") == 1296
        assert "lostwax_transaction_bytes" in str(sql.run("SHOW WARNINGS"))
    finally:
        sql.run("SET GLOBAL lostwax_transaction_bytes = DEFAULT")


def test_a_second_server_is_kept_off_the_tables(server, private):
    private.module.socket = server.module.socket
    private.start("--lostwax-retry-seconds=1")
    intruder = private.fresh("other", OURS)
    assert intruder.error("CREATE TABLE t (v INT)")
    assert "server" in str(intruder.run("SHOW WARNINGS"))
