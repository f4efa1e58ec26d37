"""An index holds collation weights, whose order must be that of the server's comparisons."""

from random import Random

import pytest

# Expansions, contractions, accents, case, and what sorts below a space.
PIECES = [*"aAäÁbcčhsßz0-_ \t\0\u00a0\u0301æİЖж語อเกｱ😀\ufdfa", "ae", "ss", "ch", "ll", " " * 14]
COMMON = "^(latin1|big5|tis|utf8mb4_(general|unicode|thai|bin|nopad|uca1400_(a|nopad)))|czech_cs"


def words():
    random = Random(1)
    longer = ("".join(random.choices(PIECES, k=random.randint(2, 4))) for _ in range(120))
    return ["", *PIECES, *("a" + piece for piece in PIECES), *longer]


def disorder(sql, charset, collation):
    """The first neighbours in the index that the server's `<` or `=` sees otherwise."""
    sql.run(
        "CREATE OR REPLACE TEMPORARY TABLE t "
        f"(id INT PRIMARY KEY, v VARCHAR(60) CHARSET {charset} COLLATE {collation}, KEY (v))"
    )
    sql.run("INSERT INTO t SELECT * FROM words")
    by_index = "SELECT id FROM t FORCE INDEX (v) ORDER BY v"
    assert "filesort" not in str(sql.run(f"EXPLAIN {by_index}"))
    order = sql.numbers(by_index)
    places = ", ".join(map(str, order))
    return sql.run(
        "SELECT HEX(earlier), HEX(v) FROM (SELECT id, v, LAG(id) OVER w earlier_id, "
        f"LAG(v) OVER w earlier FROM t WINDOW w AS (ORDER BY FIELD(id, {places}))) neighbours "
        "WHERE earlier > v OR earlier = v AND earlier_id > id LIMIT 1"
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
    found = {name: disorder(sql, charset, name) for charset, name in collations}
    assert [(name, pair) for name, pair in found.items() if pair] == []
