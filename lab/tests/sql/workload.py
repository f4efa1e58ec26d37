"""A random life of three tables, which follows from a seed."""

import itertools
from random import Random

from . import queries
from .columns import Column, any_type
from .schema import Table

_SAVEPOINTS = ("s1", "s2")


class Workload:
    def __init__(self, twins, seed):
        self.twins, self.run = twins, twins.run
        self.random = Random(seed)
        self._numbers = itertools.count(1)
        self._types = [any_type(self.random) for _ in range(3)]
        self.tables = [self._create() for _ in range(3)]

    def play(self, steps, restarts=False):
        weights = {
            self.query: 400,
            self.insert: 160,
            self.copy: 15,
            self.update: 100,
            self.update_joined: 10,
            self.delete: 40,
            self.transaction: 100,
            self.alter: 12,
            self.replace_table: 6,
            self.restart: 3 * restarts,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            table = self.random.choice(self.tables)
            step(table)
            # Not always: a read makes an engine do what it might have put off.
            if step != self.query and self.random.random() < 0.2:
                self.run(*queries.whole(table))
        self.run("COMMIT")
        for table in self.tables:
            self.run(*queries.whole(table))
            verdict = self.twins.sessions[0].run(f"CHECK TABLE {table.name}")
            assert verdict[-1][2:] == ("status", "OK"), verdict

    def _create(self):
        table = Table(self.random, f"t{next(self._numbers)}", self._types)
        assert self.run(table.definition), table.definition
        self.run(f"INSERT IGNORE INTO {table.name} ({table.names}) VALUES {self._rows(table, 30)}")
        return table

    def _row(self, table):
        return [str(next(self._numbers)), *(column.value(self.random) for column in table.columns)]

    def _rows(self, table, count):
        return ", ".join(f"({', '.join(self._row(table))})" for _ in range(count))

    def _assignment(self, table):
        column = self.random.choice(table.columns)
        return f"{column.name} = {column.value(self.random)}"

    def query(self, table):
        self.run(*queries.any_query(table, self.random.choice(self.tables)))

    def insert(self, table):
        random = self.random
        rows = self._rows(table, random.choice((1, 1, 1, 2, 5, 25)))
        into = f"INTO {table.name} ({table.names}) VALUES {rows}"
        pairs = zip(table.names.split(", "), self._row(table), strict=True)
        forms = (
            f"INSERT {into}",
            f"INSERT {into}",
            f"INSERT {into} RETURNING {table.names}",
            f"INSERT {into}, ({', '.join(['NULL', *self._row(table)[1:]])})",
            f"INSERT IGNORE {into}",
            f"INSERT {into} ON DUPLICATE KEY UPDATE n = VALUES(n), {self._assignment(table)}",
            f"INSERT INTO {table.name} SET {', '.join(map(' = '.join, pairs))}",
            f"REPLACE {into}",
        )
        self.run(random.choice(forms))

    def copy(self, table):
        """From the table into itself, with one column changed."""
        random, changed = self.random, self.random.choice(table.columns)
        values = [f"CONV(LEFT(MD5(CONCAT(n, '/{next(self._numbers)}')), 15), 16, 10)"]
        values += [it.value(random) if it is changed else it.name for it in table.columns]
        verb = random.choice(("INSERT", "INSERT IGNORE", "REPLACE"))
        self.run(
            f"{verb} INTO {table.name} ({table.names}) SELECT {', '.join(values)} "
            f"FROM {table.name} WHERE {table.condition(table.any_key())} ORDER BY n LIMIT 100"
        )

    def update(self, table):
        random, key = self.random, table.any_key()
        column = random.choice(key.columns if key and random.random() < 0.5 else table.columns)
        is_shift = column.type.is_exact_number and random.random() < 0.6
        value = f"{column.name} {random.choice('+-')} 1" if is_shift else column.value(random)
        ignore = " IGNORE" if not is_shift and random.random() < 0.2 else ""
        order_matters = table.is_in_unique_key(column) and (is_shift or ignore)
        order = random.choice((" ORDER BY n", " ORDER BY n DESC LIMIT 3"))
        self.run(
            f"UPDATE{ignore} {table.source(key)} SET {column.name} = {value} "
            f"WHERE {table.condition(key)}{order if order_matters or random.random() < 0.2 else ''}"
        )

    def update_joined(self, table):
        other = self.random.choice(self.tables)
        join = f"{table.name} a JOIN {other.name} b ON a.n % 50 = b.n % 50"
        where = other.condition(other.any_key(), "b.")
        self.run(f"UPDATE {join} SET a.{self._assignment(table)} WHERE {where}")

    def delete(self, table):
        random, other = self.random, self.random.choice(self.tables)
        where = table.condition(table.any_key())
        join = f"{table.name} a JOIN {other.name} b ON a.n % 200 = b.n % 200 + 1"
        forms = (
            f"DELETE FROM {table.name} WHERE ({where}) AND n % 3 = 0",
            f"DELETE FROM {table.name} WHERE ({where}) AND n % 3 = 1 RETURNING {table.names}",
            f"DELETE FROM {table.name} WHERE {where} ORDER BY n LIMIT 4",
            f"DELETE a FROM {join} WHERE {other.condition(other.any_key(), 'b.')}",
        )
        form = random.choice(forms)
        self.run(form if random.random() < 0.97 else f"DELETE FROM {table.name}")

    def transaction(self, _):
        savepoint = self.random.choice(_SAVEPOINTS)
        weights = {
            "BEGIN": 4,
            "COMMIT": 3,
            "ROLLBACK": 2,
            f"SAVEPOINT {savepoint}": 5,
            f"ROLLBACK TO {savepoint}": 5,
            f"RELEASE SAVEPOINT {savepoint}": 1,
            f"SET autocommit = {self.random.randint(0, 1)}": 1,
        }
        self.run(*self.random.choices(list(weights), list(weights.values())))

    def alter(self, table):
        random = self.random

        def altered(change):
            return self.run(f"ALTER TABLE {table.name} {change}", counted=False)

        key, column = table.new_key(), random.choice(table.columns)
        match random.randrange(7):
            case 0 | 1 if altered(f"ADD {key.definition}"):
                table.keys.append(key)
            case 2 if table.keys:
                key = table.keys.pop(random.randrange(len(table.keys)))
                assert altered(f"DROP KEY `{key.name}`")
            case 3:
                table.columns.append(Column(table.new_column().name, any_type(random), True))
                assert altered(f"ADD {table.columns[-1].definition}{random.choice(('', ' FIRST'))}")
            case 4 if len(table.columns) > 2 and all(column not in k.columns for k in table.keys):
                table.columns.remove(column)
                assert altered(f"DROP {column.name}")
            case 5:
                old, column.name = column.name, table.new_column().name
                assert altered(f"RENAME COLUMN {old} TO {column.name}")
            case 6:
                assert altered("FORCE")

    def replace_table(self, table):
        name = f"t{next(self._numbers)}"
        match self.random.randrange(3):
            case 0:
                assert self.run(f"TRUNCATE {table.name}")
            case 1:
                assert self.run(f"RENAME TABLE {table.name} TO {name}")
                table.name = name
            case 2:
                assert self.run(f"DROP TABLE {table.name}")
                self.tables[self.tables.index(table)] = self._create()

    def restart(self, _):
        self.random.choice((self.twins.restart_server, self.twins.restart_module))()
