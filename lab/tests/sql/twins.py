"""Each statement goes to two engines, whose answers must agree."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field

import pymysql

_DATABASES = ("ours", "peer")
_SYNTAX_ERROR = 1064
_CLIENT_ERRORS = range(2000, 3000)


class DisagreementError(AssertionError):
    pass


@dataclass
class Answer:
    error: int | None = None
    rows: list = field(default_factory=list)
    affected: int | None = None
    message: str = field(default="", compare=False)

    def describe(self, other):
        if self.error:
            return f"error {self.error}: {self.message}"
        alone = list((Counter(self.rows) - Counter(other.rows)).elements())
        return f"{self.affected} rows, {len(alone)} of them only here: {alone[:5]!s:.1500}"


class Twins:
    def __init__(self, server, engine, peer, script):
        self.server = server
        self.engines = (engine, peer)
        self.script = script
        self.errors = Counter()
        self.rows = 0
        self.sessions = list(map(server.fresh, _DATABASES, self.engines))
        script.write_text("")

    def run(self, statement, ordered=False, counted=True):
        """Whether it succeeded. `counted` says that its number of affected rows is defined."""
        self._record(f"{statement};")
        ours, peer = (self._ask(session, statement, ordered, counted) for session in self.sessions)
        if ours != peer:
            raise DisagreementError(self._report(statement, ours, peer))
        assert peer.error != _SYNTAX_ERROR, f"{statement}: {peer.message}"
        assert peer.error not in _CLIENT_ERRORS, f"{peer.message}: see {self.server.log}"
        self.errors[peer.error] += 1
        self.rows += len(peer.rows)
        return peer.error is None

    def play(self, script):
        """Statements that end their lines with a semicolon. One marked `!` must fail."""
        for statement in textwrap.dedent(script).strip().removesuffix(";").split(";\n"):
            statement = statement.strip()
            works = self.run(
                statement.removeprefix("! "),
                ordered="ORDER BY" in statement,
                counted=not statement.startswith("ALTER"),
            )
            assert works != statement.startswith("! "), statement

    def restart_server(self):
        self.run("COMMIT")
        self._record("-- MariaDB restarts here.\nSET autocommit = 1;")
        self.server.restart()
        self.sessions = list(map(self.server.session, _DATABASES, self.engines))

    def restart_module(self):
        if self.server.module:
            self._record("-- The module is killed and started here.")
            self.server.module.restart()

    def _record(self, line):
        with self.script.open("a", encoding="utf-8") as file:
            print(line, file=file)

    @staticmethod
    def _ask(session, statement, ordered, counted):
        try:
            rows = session.run(statement)
        except pymysql.MySQLError as error:
            return Answer(error.args[0], message=error.args[1])
        rows = rows if ordered else sorted(rows, key=repr)
        return Answer(None, rows, session.affected if counted else None)

    def _report(self, statement, ours, peer):
        engine, other = self.engines
        return (
            f"{statement:.2000}\n"
            f"{engine}: {ours.describe(peer)}\n"
            f"{other}: {peer.describe(ours)}\n"
            f"The server's log is {self.server.log}. To replay, in an empty database:\n"
            "mariadb --force --default-character-set=utf8mb4 "
            f"--init-command='SET default_storage_engine={engine}' DATABASE < {self.script}"
        )
