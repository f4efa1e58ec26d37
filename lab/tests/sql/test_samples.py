"""Tables that release 0.1.0 stored, which every later engine and module must open.

The sample is the module's folder after a kill, and the server's definitions. It never changes.
"""

from pathlib import Path

from pymysql.constants import ER

from lostwax_lab import host

from .servers import OURS, PEER

SAMPLE = Path(__file__).with_name("tables-0.1.0.tar.gz")

# What made it.
STATEMENTS = (
    """CREATE TABLE keyed (
        id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) COLLATE utf8mb4_general_ci UNIQUE,
        price DECIMAL(8, 2), weight DOUBLE, seen DATETIME(3), size ENUM('s', 'm'), body MEDIUMBLOB,
        KEY price (price), KEY weight (weight DESC), KEY seen (seen, size))""",
    """INSERT INTO keyed (name, price, weight, seen, size, body) VALUES
        ('Zoë', -1.5, 2.25, '2020-02-29 12:00:00.125', 'm', REPEAT('blob', 50000)),
        ('adam', 19.99, -1e10, '1999-12-31', 's', ''),
        (NULL, NULL, NULL, NULL, NULL, NULL),
        ('gone', 0, 0, '2000-01-01', 's', 'x')""",
    "DELETE FROM keyed WHERE name = 'gone'",
    "CREATE TABLE unkeyed (n BIGINT, note TEXT)",
    "INSERT INTO unkeyed VALUES (-7, 'twice'), (-7, 'twice'), (1 << 40, NULL)",
)
QUERIES = (
    "SELECT * FROM keyed ORDER BY id",
    "SELECT id FROM keyed FORCE INDEX (name) WHERE name = 'ZOE'",
    "SELECT id FROM keyed FORCE INDEX (price) WHERE price < 0",
    "SELECT id FROM keyed FORCE INDEX (weight) WHERE weight < 3 ORDER BY weight DESC",
    "SELECT id FROM keyed FORCE INDEX (seen) WHERE seen > '2001-01-01'",
    "SELECT * FROM unkeyed ORDER BY n",
)


def test_they_are_read_as_innodb_would_and_added_to(private):
    host.run("tar", "--extract", "--no-same-owner", "--file", SAMPLE, "--directory", private.folder)
    private.module.start()
    private.start()
    ours, peer = private.session("sample"), private.fresh("peer", PEER)
    for statement in STATEMENTS:
        peer.run(statement)
    engines = "SELECT engine FROM information_schema.tables WHERE table_schema = 'sample'"
    assert ours.run(engines) == [(OURS,)] * 2
    assert [row[-1] for row in ours.run("CHECK TABLE keyed, unkeyed")] == ["OK"] * 2

    for session in (ours, peer):
        assert session.error("INSERT INTO keyed (id, name) VALUES (9, 'ADAM')") == ER.DUP_ENTRY
        session.run("INSERT INTO unkeyed VALUES (0, 'new')")
    for query in QUERIES:
        assert ours.run(query) == peer.run(query) != []
    ours.run("INSERT INTO keyed (name) VALUES ('new')")
    assert ours.insert_id > 3
