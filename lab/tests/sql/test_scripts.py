"""What random SQL seldom or never reaches, against InnoDB."""

import pytest

SCRIPTS = {
    "auto_increment": """
        CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT) AUTO_INCREMENT = 5;
        INSERT INTO t (v) VALUES (1), (2), (3);
        SELECT LAST_INSERT_ID();
        INSERT INTO t VALUES (0, 4);
        INSERT INTO t VALUES (100, 5);
        INSERT INTO t VALUES (-3, 6);
        INSERT INTO t VALUES (NULL, 7);
        UPDATE t SET id = 200 WHERE v = 7;
        INSERT INTO t (v) VALUES (8);
        DELETE FROM t WHERE v = 8;
        INSERT INTO t (v) VALUES (9);
        BEGIN;
        INSERT INTO t (v) VALUES (10);
        ROLLBACK;
        INSERT INTO t (v) VALUES (11);
        ALTER TABLE t AUTO_INCREMENT = 1000;
        INSERT INTO t (v) VALUES (12);
        RENAME TABLE t TO u;
        SET auto_increment_increment = 10, auto_increment_offset = 3;
        INSERT INTO u (v) VALUES (13), (14);
        SET auto_increment_increment = 1, auto_increment_offset = 1;
        SELECT * FROM u;
        TRUNCATE u;
        INSERT INTO u (v) VALUES (15);
        SELECT * FROM u;
        CREATE TABLE small (id TINYINT AUTO_INCREMENT, v INT, KEY (id DESC));
        INSERT INTO small VALUES (126, 1);
        INSERT INTO small (v) VALUES (2);
        ! INSERT INTO small (v) VALUES (3);
        SELECT * FROM small;
    """,
    "failing statements": """
        CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE, v TINYINT NOT NULL CHECK (v <> 13));
        INSERT INTO t SELECT seq, seq, 1 FROM seq_1_to_5000;
        ! INSERT INTO t SELECT seq, 12000 - seq, 1 FROM seq_6000_to_8000;
        BEGIN;
        UPDATE t SET v = 127 WHERE id = 4000;
        ! UPDATE t SET v = v + 1;
        ! UPDATE t SET id = id + 1 ORDER BY id;
        UPDATE t SET id = id + 1 ORDER BY id DESC;
        ! INSERT INTO t VALUES (-1, NULL, 1), (-2, NULL, 13);
        ! INSERT INTO t VALUES (-1, NULL, 1), (-1, NULL, 1);
        ! INSERT INTO t VALUES (-1, 7, 1);
        SHOW WARNINGS;
        COMMIT;
        ! INSERT INTO t VALUES (-1, NULL, 1), (77, NULL, 1), (-2, NULL, 1);
        SHOW WARNINGS;
        ! ALTER TABLE t ADD UNIQUE (v);
        ! CREATE TABLE u (PRIMARY KEY (v)) SELECT v FROM t;
        ! SELECT * FROM u;
        SELECT * FROM t;
    """,
    "alter": """
        CREATE TABLE t (a INT, b VARCHAR(10) COLLATE utf8mb4_bin, c BLOB, UNIQUE (b));
        INSERT INTO t VALUES (3, 'a', 'x'), (-1, 'A', NULL), (2, NULL, REPEAT('y', 60000));
        ! ALTER TABLE t CONVERT TO CHARACTER SET latin1 COLLATE latin1_swedish_ci;
        ! ALTER TABLE t MODIFY a INT UNSIGNED;
        ALTER TABLE t ADD PRIMARY KEY (a), MODIFY b VARCHAR(400) COLLATE utf8mb4_bin;
        SELECT * FROM t WHERE b = 'A';
        ALTER TABLE t MODIFY a BIGINT, ADD d INT NOT NULL DEFAULT 7 AFTER a;
        ALTER TABLE t ALTER d SET DEFAULT 8, COMMENT 'kept';
        ALTER TABLE t RENAME KEY b TO by_b;
        ALTER TABLE t DROP KEY by_b, ADD KEY (d), ADD KEY by_b (b DESC);
        INSERT INTO t (a, b) VALUES (9, 'é');
        SELECT a FROM t FORCE INDEX (by_b) ORDER BY b DESC;
        ALTER TABLE t DROP PRIMARY KEY, ADD id INT AUTO_INCREMENT PRIMARY KEY;
        ALTER IGNORE TABLE t ADD UNIQUE (d);
        ALTER TABLE t RENAME TO u, DROP c;
        CREATE TABLE t LIKE u;
        RENAME TABLE t TO swap, u TO t, swap TO u;
        ! RENAME TABLE t TO swap, missing TO t;
        SELECT * FROM t;
        CREATE OR REPLACE TABLE u SELECT * FROM t;
        SELECT * FROM u;
    """,
    "a unique key that stands in for the primary one": """
        CREATE TABLE t (a INT NOT NULL, b INT NOT NULL, v INT, UNIQUE a (a), UNIQUE b (b), KEY (v));
        INSERT INTO t SELECT seq, 100 - seq, seq % 3 FROM seq_1_to_50;
        UPDATE t SET a = a + 100 WHERE v = 1;
        ALTER TABLE t DROP KEY a;
        SELECT b FROM t WHERE v = 1 ORDER BY b DESC;
    """,
    "large values": """
        CREATE TABLE t (id INT PRIMARY KEY, a LONGBLOB, b LONGTEXT, j JSON, g GEOMETRY, KEY (a(9)));
        INSERT INTO t VALUES (1, REPEAT(x'00ff', 5000000), REPEAT('é', 900000), '[1]', POINT(1, 2));
        INSERT INTO t (id, a) SELECT seq, REPEAT(MD5(seq), 16384) FROM seq_2_to_30;
        UPDATE t SET b = a, a = CONCAT(a, id) WHERE id % 2 = 0;
        SELECT id, MD5(a), MD5(b), JSON_LENGTH(j), ST_ASTEXT(g) FROM t ORDER BY id DESC;
        SELECT id, MD5(a) FROM t FORCE INDEX (a) WHERE a > '8';
        SELECT x.id, MD5(x.a), MD5(y.b) FROM t x JOIN t y ON y.id = x.id + 1 ORDER BY x.a;
    """,
    "long scans": """
        CREATE TABLE t (id INT PRIMARY KEY, k INT, pad CHAR(200), KEY (k));
        INSERT INTO t SELECT seq, CRC32(seq) % 1000, seq FROM seq_1_to_12000;
        BEGIN;
        DELETE FROM t WHERE id BETWEEN 2000 AND 9000 AND id % 1000 <> 0;
        UPDATE t FORCE INDEX (k) SET k = k + 500 WHERE k > 100;
        SELECT id FROM t ORDER BY id DESC;
        SELECT k, id FROM t FORCE INDEX (k) ORDER BY k, id;
        SELECT k, MAX(id) FROM t GROUP BY k;
        ROLLBACK;
        UPDATE t SET id = id + 20000 WHERE id > 11000;
        SELECT COUNT(*), SUM(id), SUM(k), SUM(CRC32(pad)) FROM t FORCE INDEX (k) WHERE k >= 0;
    """,
    "triggers, routines and views": """
        CREATE TABLE t (id INT PRIMARY KEY, v INT);
        CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, v INT UNIQUE, seen INT);
        CREATE TRIGGER noted AFTER INSERT ON t FOR EACH ROW
            INSERT INTO log (v, seen) VALUES (NEW.v, (SELECT COUNT(*) FROM t));
        INSERT INTO t VALUES (1, 1), (2, 2);
        ! INSERT INTO t VALUES (3, 3), (4, 1);
        ! INSERT INTO t VALUES (5, 5), (1, 6);
        CREATE PROCEDURE forgiving() BEGIN DECLARE CONTINUE HANDLER FOR 1062 SET @caught = 1; \
            INSERT INTO t VALUES (1, 7); INSERT INTO t VALUES (8, 8); END;
        CALL forgiving();
        CREATE FUNCTION total() RETURNS INT RETURN (SELECT SUM(v) FROM log);
        CREATE VIEW large AS SELECT * FROM t WHERE v > 1;
        UPDATE large SET v = total();
        SELECT *, @caught FROM t;
        SELECT v, seen FROM log ORDER BY id;
    """,
    "locked tables and prepared statements": """
        CREATE TABLE t (id INT PRIMARY KEY, v INT);
        LOCK TABLES t WRITE;
        INSERT INTO t VALUES (1, 1), (2, 2);
        ! INSERT INTO t VALUES (3, 3), (1, 1);
        SELECT * FROM t;
        ALTER TABLE t ADD KEY (v);
        UPDATE t SET v = 5 WHERE v = 2;
        UNLOCK TABLES;
        PREPARE put FROM 'INSERT INTO t VALUES (?, 9)';
        EXECUTE put USING 4;
        ! EXECUTE put USING 4;
        FLUSH TABLES t;
        EXECUTE put USING 5;
        START TRANSACTION READ ONLY;
        ! EXECUTE put USING 6;
        SELECT * FROM t;
    """,
    "temporary tables and generated columns": """
        CREATE TABLE t (a INT PRIMARY KEY, b INT AS (a * 2), c INT AS (-a) STORED, KEY (c));
        INSERT INTO t (a) VALUES (1), (2), (3);
        BEGIN;
        CREATE TEMPORARY TABLE u (PRIMARY KEY (b)) SELECT b, c FROM t;
        UPDATE t SET a = 7 WHERE c = -2;
        SAVEPOINT s;
        DELETE FROM u WHERE b = 2;
        ROLLBACK TO s;
        SELECT * FROM t LEFT JOIN u USING (b);
        DROP TEMPORARY TABLE u;
        COMMIT;
        SELECT * FROM t FORCE INDEX (c) ORDER BY c;
    """,
    "names": """
        CREATE TABLE `a b/ü.'` (`é` INT PRIMARY KEY);
        CREATE TABLE `A B/Ü.'` (`é` INT PRIMARY KEY);
        INSERT INTO `a b/ü.'` VALUES (1);
        RENAME TABLE `a b/ü.'` TO `#語`;
        SELECT * FROM `#語` UNION ALL SELECT * FROM `A B/Ü.'`;
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_has_the_results_of_innodb(twins, name):
    twins.play(SCRIPTS[name])


def test_counters_and_row_ids_outlive_a_restart(twins):
    twins.play("""
        CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT);
        CREATE TABLE later (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 70;
        CREATE TABLE heap (v INT);
        INSERT INTO t (v) VALUES (1), (2), (3);
        DELETE FROM t WHERE v = 3;
        INSERT INTO heap VALUES (1), (1);
    """)
    twins.restart_server()
    twins.play("""
        INSERT INTO t (v) VALUES (4);
        INSERT INTO later VALUES ();
        INSERT INTO heap VALUES (1), (2);
        SELECT * FROM t, later, heap;
    """)


def test_load_data(twins, tmp_path):
    file = tmp_path / "rows.tsv"
    file.write_text("".join(f"{number % 900}\trow {number}\n" for number in range(1000)))
    twins.play(f"""
        CREATE TABLE t (id INT PRIMARY KEY, v TEXT);
        ! LOAD DATA INFILE '{file}' INTO TABLE t;
        LOAD DATA INFILE '{file}' IGNORE INTO TABLE t;
        SELECT * FROM t;
        LOAD DATA INFILE '{file}' REPLACE INTO TABLE t;
        SELECT * FROM t;
    """)
