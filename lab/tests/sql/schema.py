"""Random tables, and conditions on their rows.

Every table has a column `n` that no two rows share and no index holds. It settles the order
wherever SQL would leave that to the engine. Some have an AUTO_INCREMENT `id`, whose gaps are an
engine's own affair, so only its order is compared.
"""

import itertools
from dataclasses import dataclass

from .columns import Column, any_type


@dataclass
class Part:
    column: Column
    prefix: int | None
    is_descending: bool

    def __str__(self):
        prefix = f"({self.prefix})" if self.prefix else ""
        return self.column.name + prefix + " DESC" * self.is_descending


@dataclass
class Key:
    name: str
    is_unique: bool
    parts: list

    @property
    def columns(self):
        return [part.column for part in self.parts]

    @property
    def definition(self):
        kind = f"{'UNIQUE ' * self.is_unique}KEY {self.name}"
        parts = ", ".join(map(str, self.parts))
        return f"{'PRIMARY KEY' if self.name == 'PRIMARY' else kind} ({parts})"


class Table:
    def __init__(self, random, name, types):
        """`types` are shared among tables, so that there are columns to join on."""
        self.random, self.name, self._types = random, name, types
        self._numbers = itertools.count()
        self.columns = [self.new_column() for _ in range(random.randint(2, 7))]
        self.keys = [self.new_key() for _ in range(random.choice((0, 1, 2, 2, 3, 4)))]
        self.id_key = random.choice((None, None, None, "PRIMARY KEY", "UNIQUE KEY id", "KEY id"))
        if self.id_key != "PRIMARY KEY" and random.random() < 0.7:
            self.keys.append(self.new_key(primary=True))
            for column in self.keys[-1].columns:
                column.is_nullable = False

    @property
    def definition(self):
        items = ["n BIGINT NOT NULL", *(each.definition for each in self.columns + self.keys)]
        if self.id_key:
            items += ["id INT NOT NULL AUTO_INCREMENT", f"{self.id_key} (id)"]
        return f"CREATE TABLE {self.name} ({', '.join(items)})"

    @property
    def names(self):
        return ", ".join(["n", *(column.name for column in self.columns)])

    def new_column(self):
        random = self.random
        kind = random.choice(self._types) if random.random() < 0.4 else any_type(random)
        return Column(f"c{next(self._numbers)}", kind, random.random() < 0.6)

    def new_key(self, primary=False):
        random = self.random
        is_unique = primary or random.random() < 0.25
        width = min(len(self.columns), random.choice((1, 2, 2, 3) if is_unique else (1, 1, 2, 3)))
        parts = list(map(self._part, random.sample(self.columns, width)))
        return Key("PRIMARY" if primary else f"k{next(self._numbers)}", is_unique, parts)

    def _part(self, column):
        random, kind = self.random, column.type
        is_cut = kind.needs_prefix or (kind.longest_prefix and random.random() < 0.25)
        prefix = random.randint(1, kind.longest_prefix) if is_cut else None
        return Part(column, prefix, random.random() < 0.25)

    def is_in_unique_key(self, column):
        return any(key.is_unique and column in key.columns for key in self.keys)

    def any_key(self):
        return self.random.choice(self.keys) if self.keys and self.random.random() < 0.85 else None

    def source(self, key, alias=""):
        hint = f" FORCE INDEX ({key.name})" if key and self.random.random() < 0.7 else ""
        return f"{self.name} {alias}".strip() + hint

    def condition(self, key, alias=""):
        """With a key, one that it can serve: equalities on its first parts, and then any test."""
        random = self.random
        columns = key.columns if key else random.sample(self.columns, 1)
        *equal, last = columns[: random.choice((1, random.randint(1, len(columns))))]
        terms = [f"{alias}{column.name} <=> {column.value(random)}" for column in equal]
        condition = " AND ".join([*terms, self._test(last, alias)])
        if random.random() < 0.25:
            other = self.condition(random.choice((key, self.any_key())), alias)
            return f"({condition}) {random.choice(('OR', 'OR', 'AND'))} ({other})"
        return condition

    def _test(self, column, alias):
        random = self.random
        one, two, three = (column.type.value(random) for _ in range(3))
        tests = [f"= {one}", f"<> {one}", f"IN ({one}, {two}, {three})", "IS NULL", "IS NOT NULL"]
        if column.type.has_ranges:
            tests += [f"{operator} {one}" for operator in ("<", "<=", ">", ">=")]
            tests += [f"BETWEEN {one} AND {two}", f"NOT BETWEEN {one} AND {two}"]
        if column.type.has_like:
            tests.append(f"LIKE '{random.choice('aAbz0')}%'")
        return f"{alias}{column.name} {random.choice(tests)}"
