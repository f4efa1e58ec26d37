"""Writers that remember which of their commits were acknowledged."""

import hashlib
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pymysql

from lostwax_lab import wait

from .servers import PATIENCE

_WRITERS = 4
_PARTS = 3


def _body(entry):
    return hashlib.shake_128(str(entry).encode()).digest(100_000 if entry % 16 == 0 else 100)


class Ledger:
    """An entry is rows in a table with no key, where a repeat would show, and a step of a count."""

    def __init__(self, connect):
        self._connect = connect
        self._entries = itertools.count()
        self._writers, self._sessions = [], []
        self.acknowledged, self.doubtful, self.errors = set(), set(), []
        session = connect()
        session.run("CREATE TABLE entries (entry INT, part INT, body MEDIUMBLOB, KEY (entry))")
        session.run("CREATE TABLE counts (writer INT PRIMARY KEY, entries INT)")
        session.run(f"INSERT INTO counts SELECT seq, 0 FROM seq_1_to_{_WRITERS}")

    @contextmanager
    def writing(self):
        """A writer ends at its first error."""
        stop = threading.Event()
        with ThreadPoolExecutor(_WRITERS) as pool:
            self._sessions = [self._connect() for _ in range(_WRITERS)]
            self._writers = [
                pool.submit(self._write, session, writer, stop)
                for writer, session in enumerate(self._sessions, 1)
            ]
            try:
                yield
            finally:
                stop.set()
        for writer in self._writers:
            writer.result()

    def _write(self, session, writer, stop):
        while not stop.is_set():
            entry = next(self._entries)
            try:
                session.run("BEGIN")
                for part in range(_PARTS):
                    session.run(f"INSERT INTO entries VALUES ({entry}, {part}, %s)", _body(entry))
                session.run(f"UPDATE counts SET entries = entries + 1 WHERE writer = {writer}")
                self.doubtful.add(entry)
                session.run("COMMIT")
            except pymysql.MySQLError as error:
                self.errors.append(error)
                break
            self.acknowledged.add(entry)
        session.close()

    def hang_up(self):
        """For a server that has gone with no word."""
        for session in self._sessions:
            session.hang_up()

    def await_commits(self, count):
        goal = len(self.acknowledged) + count

        def reached():
            assert not any(writer.done() for writer in self._writers), self.errors
            return len(self.acknowledged) >= goal

        wait.until(reached, f"{count} commits", PATIENCE, 0.005)

    def verify(self):
        session = self._connect()
        rows = Counter(session.run("SELECT entry, part, MD5(body) FROM entries"))
        found = {int(entry) for entry, _, _ in rows}
        assert self.acknowledged - found == set(), "lost"
        assert found - self.doubtful == set(), "never committed"
        assert rows == {
            (str(entry), str(part), hashlib.md5(_body(entry)).hexdigest()): 1
            for entry in found
            for part in range(_PARTS)
        }
        indexed = session.numbers("SELECT entry FROM entries FORCE INDEX (entry) ORDER BY entry")
        assert indexed == sorted([*found] * _PARTS)
        assert session.number("SELECT SUM(entries) FROM counts") == len(found)
        session.close()
