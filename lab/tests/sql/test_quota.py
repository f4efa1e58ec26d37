"""A full quota is an error of one statement, and room can be made."""

import pytest
from pymysql.constants import ER

from .servers import OURS

QUOTA_MIB = 32
ROW_KIB = 256
ROW = ", ".join(["RANDOM_BYTES(1024)"] * ROW_KIB)


def count(sql):
    return sql.number("SELECT COUNT(*) FROM t")


def fill(sql):
    """Gives the number of rows that went in."""
    for rows in range(QUOTA_MIB * 1024 // ROW_KIB + 1):
        if error := sql.error(f"INSERT INTO t (v) VALUES (CONCAT({ROW}))"):
            assert error == ER.RECORD_FILE_FULL, sql.run("SHOW WARNINGS")
            return rows
    raise AssertionError("more than the quota went in")


@pytest.fixture
def full(private):
    private.module.quota = f"{QUOTA_MIB}M"
    private.module.start()
    private.start()
    sql = private.fresh("test", OURS)
    sql.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v MEDIUMBLOB)")
    assert fill(sql) == count(sql) > QUOTA_MIB * 1024 // ROW_KIB // 3
    return sql


def test_a_full_store_refuses_cleanly_and_each_way_makes_room(private, full):
    rows = count(full)
    full.run("BEGIN")
    error = full.error("INSERT INTO t (v) SELECT v FROM t LIMIT 20") or full.error("COMMIT")
    assert error in (ER.RECORD_FILE_FULL, ER.ERROR_DURING_COMMIT)
    full.run("ROLLBACK")
    assert full.error("ALTER TABLE t ADD w INT") in (ER.RECORD_FILE_FULL, ER.CANT_CREATE_TABLE)
    private.module.restart()
    private.restart()
    sql = private.session("test", OURS)
    assert sql.number("SELECT SUM(LENGTH(v)) FROM t") == rows * ROW_KIB * 1024

    sql.run("DELETE FROM t WHERE id % 2")
    assert fill(sql) > rows // 4
    sql.run("TRUNCATE t")
    assert fill(sql) > rows * 3 // 4
    sql.run("DROP DATABASE test")
    sql = private.fresh("test", OURS)
    sql.run("CREATE TABLE t (v MEDIUMBLOB)")
    assert fill(sql) > rows * 3 // 4
    stored = sum(file.stat().st_blocks * 512 for file in private.module.store.rglob("*"))
    assert stored < 1.5 * (QUOTA_MIB << 20)
