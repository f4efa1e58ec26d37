"""Random columns of every ordinary type, with values that often meet and often lie at an edge."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address

_ASCII = "aAbBchsz0_ "
_LATIN = f"{_ASCII}äÄéß"
_UNICODE = f"{_LATIN}я語"
_ASTRAL = f"{_UNICODE}😀😁"
COLLATIONS = {
    "ascii_general_ci": _ASCII,
    "cp1251_general_ci": f"{_ASCII}яЯё",
    "gbk_chinese_ci": f"{_ASCII}語中",
    "latin1_bin": _LATIN,
    "latin1_general_cs": _LATIN,
    "latin1_german2_ci": _LATIN,
    "latin1_nopad_bin": _LATIN,
    "latin1_swedish_ci": _LATIN,
    "sjis_japanese_ci": f"{_ASCII}語あア",
    "ucs2_general_ci": _UNICODE,
    "utf16_unicode_ci": _ASTRAL,
    "utf32_bin": _ASTRAL,
    "utf8mb3_general_ci": _UNICODE,
    "utf8mb4_bin": _ASTRAL,
    "utf8mb4_czech_ci": _ASTRAL,
    "utf8mb4_general_ci": _ASTRAL,
    "utf8mb4_general_nopad_ci": _ASTRAL,
    "utf8mb4_nopad_bin": _ASTRAL,
    "utf8mb4_uca1400_ai_ci": _ASTRAL,
    "utf8mb4_uca1400_as_cs": _ASTRAL,
    "utf8mb4_unicode_520_ci": _ASTRAL,
    "utf8mb4_unicode_ci": _ASTRAL,
}
_INTEGERS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}
_LARGE = {"TINY": 60, "": 10_000, "MEDIUM": 100_000, "LONG": 100_000}
_FAVOURITES = 10


@dataclass
class Type:
    sql: str
    draw: Callable
    """Gives a literal."""
    is_exact_number: bool = False
    has_ranges: bool = True
    has_like: bool = False
    longest_prefix: int = 0
    needs_prefix: bool = False
    collation: str | None = None
    favourites: list = field(default_factory=list)

    def value(self, random):
        if len(self.favourites) < _FAVOURITES:
            self.favourites.append(self.draw())
        return random.choice(self.favourites) if random.random() < 0.6 else self.draw()

    def canonical(self, name):
        """An expression that is the same for values that compare as equal."""
        if self.collation:
            return f"MD5(WEIGHT_STRING({name} AS CHAR(40)))"
        return f"{name} + 0" if self.sql.startswith(("BIT", "DOUBLE", "FLOAT")) else name


def _between(random, low, high):
    near_zero = random.randint(max(low, -20), min(high, 20))
    return random.choice((low, high, near_zero, near_zero, near_zero, random.randint(low, high)))


def _integer(random):
    name, bits = random.choice(list(_INTEGERS.items()))
    low, sign = random.choice(((0, " UNSIGNED"), (-(1 << bits - 1), "")))
    return Type(name + sign, lambda: str(_between(random, low, low + (1 << bits) - 1)), True)


def _decimal(random):
    digits, scale = random.choice(((4, 0), (5, 2), (18, 9), (30, 10), (50, 30)))

    def draw():
        number = _between(random, 1 - 10**digits, 10**digits - 1)
        whole, part = divmod(abs(number), 10**scale)
        return f"{'-' * (number < 0)}{whole}" + (f".{part:0{scale}}" if scale else "")

    return Type(f"DECIMAL({digits},{scale})", draw, True)


def _floating(random):
    name, most = random.choice((("FLOAT", 100), ("DOUBLE", 1000)))

    def draw():
        number = random.randint(0, 40) * 2.0 ** random.choice((0, -2, most, -most))
        return f"{random.choice((number, -number)):.17e}"

    return Type(name, draw)


def _bits(random):
    width = random.choice((1, 3, 8, 13, 64))
    return Type(f"BIT({width})", lambda: str(_between(random, 0, (1 << min(width, 63)) - 1)))


def _temporal(random):
    places = random.choice((0, 2, 3, 6))

    def date(*years):
        return f"{random.choice(years)}-{random.choice((1, 12)):02}-{random.randint(1, 28):02}"

    def time(*hours):
        fraction = f".{random.choice((0, random.randrange(10**places))):0{places}}" * (places > 0)
        return f"{random.choice(hours)}:{random.choice(('00', '59'))}:07{fraction}"

    return random.choice(
        (
            Type("DATE", lambda: f"'{date(1000, 1999, 2024, 9999)}'"),
            Type("YEAR", lambda: str(random.randint(1901, 2155))),
            Type(f"TIME({places})", lambda: f"'{time('-838', '-01', '-00', '00', '23', '838')}'"),
            Type(f"DATETIME({places})", lambda: f"'{date(1000, 2024, 9999)} {time('00', '23')}'"),
            Type(f"TIMESTAMP({places})", lambda: f"'{date(1971, 2024, 2037)} {time('00', '23')}'"),
        )
    )


def _length(random, most):
    return min(most, random.choice((0, 1, 1, 2, 2, 3, 3, 5, 12)))


def _sometimes_repeated(random, literal, length, most):
    if length and most > 50 and random.random() < 0.1:
        return f"REPEAT({literal}, {random.randint(1, most // length)})"
    return literal


def _text(random):
    collation, letters = random.choice(list(COLLATIONS.items()))
    size, large = random.choice(list(_LARGE.items()))
    short = random.choice((1, 4, 20, 70))
    kinds = [(f"VARCHAR({short})", short), ("VARCHAR(300)", 300), (f"{size}TEXT", large)]
    # InnoDB's indexes and the server disagree about the padding of such a CHAR.
    if "nopad" not in collation:
        kinds.append((f"CHAR({short})", short))
    name, most = random.choice(kinds)
    needs_prefix = most > 70 or "TEXT" in name
    # Whatever the engine, the server's ranges for a prefix or a LIKE miss rows with letters that
    # expand, contract or sort before a space. Those for a LIKE also miss astral ones.
    is_plain = needs_prefix or random.random() < 0.4
    letters = letters.replace("ß", "").replace("h", "") if is_plain else f"{letters}\t"

    def draw():
        text = "".join(random.choices(letters, k=_length(random, most)))
        return _sometimes_repeated(random, "'" + text.replace("\t", r"\t") + "'", len(text), most)

    return Type(
        f"{name} COLLATE {collation}",
        draw,
        has_like=is_plain and "😀" not in letters,
        longest_prefix=min(most, 8) * is_plain,
        needs_prefix=needs_prefix,
        collation=collation,
    )


def _binary(random):
    size, large = random.choice(list(_LARGE.items()))
    short = random.choice((1, 4, 20, 300))
    name, most = random.choice(
        (("BINARY(3)", 3), (f"VARBINARY({short})", short), (f"{size}BLOB", large))
    )

    def draw():
        length = most if name.startswith("BINARY") else _length(random, most)
        octets = bytes(random.choices(b"\x00\x00\x01 aA\x7f\x80\xfe\xff", k=length))
        return _sometimes_repeated(random, f"x'{octets.hex()}'", length, most)

    return Type(name, draw, longest_prefix=min(most, 8), needs_prefix="BLOB" in name)


def _listed(random):
    members = [f"m{number}" for number in random.sample(range(999), random.choice((3, 9, 40)))]
    listing = ",".join(f"'{member}'" for member in members)

    def subset():
        return "'" + ",".join(sorted(random.sample(members, 2), key=members.index)) + "'"

    return random.choice(
        (
            Type(f"ENUM({listing})", lambda: f"'{random.choice(members)}'", has_ranges=False),
            Type(f"SET({listing})", subset, has_ranges=False),
        )
    )


def _address(random):
    name, make, bits = random.choice(
        (
            ("INET4", IPv4Address, 32),
            ("INET6", IPv6Address, 128),
            ("UUID", lambda number: uuid.UUID(int=number, version=random.choice((1, 4))), 128),
        )
    )
    return Type(name, lambda: f"'{make(_between(random, 0, (1 << bits) - 1))}'")


_FAMILIES = {
    _integer: 5,
    _decimal: 1,
    _floating: 1,
    _bits: 1,
    _temporal: 3,
    _text: 7,
    _binary: 2,
    _listed: 1,
    _address: 1,
}


def any_type(random):
    (family,) = random.choices(list(_FAMILIES), list(_FAMILIES.values()))
    return family(random)


@dataclass
class Column:
    name: str
    type: Type
    is_nullable: bool

    @property
    def definition(self):
        return f"{self.name} {self.type.sql} {'NULL' if self.is_nullable else 'NOT NULL'}"

    def value(self, random):
        return "NULL" if self.is_nullable and random.random() < 0.15 else self.type.value(random)
