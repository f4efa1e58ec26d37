"""An index holds collation weights, whose order must be that of the server's comparisons."""

import itertools
from random import Random

import pytest

# Expansions, contractions, accents, case, and what sorts below a space.
PIECES = [*"aAäÁbcčhsßz0-_ \t\0\u00a0\u0301æıİЖж語อเกｱ😀\ufdfa", "ae", "ss", "ch", "ll", " " * 14]
COMMON = r"^(latin1|utf8mb4)_(general|unicode|uca1400|german2|thai|bin|nopad|swedish)|czech_cs|tis"


def words():
    random = Random(1)
    longer = ("".join(random.choices(PIECES, k=random.randint(2, 4))) for _ in range(120))
    return ["", *PIECES, *("a" + piece for piece in PIECES), *longer]


def disorder(sql, charset, collation, kind):
    """The first neighbours in the index that the server's `<` or `=` sees otherwise."""
    sql.run(
        f"CREATE OR REPLACE TEMPORARY TABLE t "
        f"(id INT PRIMARY KEY, v {kind}(60) CHARSET {charset} COLLATE {collation}, KEY (v))"
    )
    sql.run("INSERT INTO t SELECT * FROM words")
    order = sql.numbers("SELECT id FROM t FORCE INDEX (v) ORDER BY v, id")
    pairs = ", ".join(map(str, itertools.pairwise(order)))
    return sql.run(
        f"WITH pair (one, other) AS (VALUES {pairs}) SELECT HEX(a.v), HEX(b.v) FROM pair "
        "STRAIGHT_JOIN t a IGNORE INDEX (PRIMARY, v) ON a.id = one "
        "STRAIGHT_JOIN t b IGNORE INDEX (PRIMARY, v) ON b.id = other "
        "WHERE a.v > b.v OR a.v = b.v AND a.id > b.id LIMIT 1"
    )


@pytest.mark.parametrize("pattern", [COMMON, pytest.param(".", marks=pytest.mark.full)])
def test_an_index_has_the_order_of_its_collation(sql, pattern):
    sql.run("SET sql_mode = ''")
    sql.run("CREATE TABLE words (id INT, v VARCHAR(60)) ENGINE = MEMORY")
    sql.run("INSERT INTO words VALUES " + ", ".join(["%s"] * len(words())), *enumerate(words()))
    collations = sql.run(
        "SELECT character_set_name, full_collation_name "
        "FROM information_schema.collation_character_set_applicability "
        "WHERE full_collation_name RLIKE %s",
        pattern,
    )
    assert len(collations) > 20
    found = {name: disorder(sql, charset, name, "VARCHAR") for charset, name in collations}
    assert {name: pair for name, pair in found.items() if pair} == {}
