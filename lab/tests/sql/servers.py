"""A native MariaDB with the plug-in, and the module that holds its tables, on Unix sockets."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pymysql
from pymysql.converters import encoders

from lostwax_lab import host, paths, wait

OURS = "LOSTWAX"
PEER = "InnoDB"
PATIENCE = 120
BUILT = paths.build_dir() / "mariadb"
# A plug-in loads only into the version that it was built for, which need not be this machine's.
BASE = BUILT / "server/usr"


class Process:
    def __init__(self, folder, name):
        self.folder = folder
        self.socket = folder / f"{name}.sock"
        self.log = folder / f"{name}.log"
        self.process = None

    def launch(self, *command):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait.until(self._listens, f"{command[0]} to listen (see {self.log})", PATIENCE, 0.02)

    def _listens(self):
        assert self.is_running(), self.log.read_text(errors="replace")[-4000:]
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Module(Process):
    def __init__(self, folder, quota="4G"):
        super().__init__(folder, "tables")
        self.quota = quota
        self.store = folder / "store"
        self.store.mkdir()

    def start(self):
        program = Path(os.environ.get("LOSTWAX_TABLES", paths.program("lostwax-tables")))
        assert program.exists(), f"{program} is missing. Run: make build"
        self.launch(program, "--folder", self.store, "--quota", self.quota, "--listen", self.socket)

    def restart(self):
        self.kill()
        self.start()


class Session:
    """A connection. Values come back as the server's text, or as bytes."""

    def __init__(self, database=None, engine=None, **address):
        self._connection = pymysql.connect(
            **address,
            user="root",
            database=database,
            autocommit=True,
            conv=encoders,
            read_timeout=PATIENCE,
            max_allowed_packet=1 << 28,
            ssl_disabled=True,
        )
        self.id = self._connection.thread_id()
        self.affected = self.insert_id = None
        if engine:
            self.run(f"SET default_storage_engine = {engine}")

    def run(self, statement, *values):
        with self._connection.cursor() as cursor:
            self.affected = cursor.execute(statement, values or None)
            self.insert_id = cursor.lastrowid
            return list(cursor.fetchall())

    def numbers(self, query):
        return [int(value) for (value,) in self.run(query)]

    def number(self, query):
        (value,) = self.numbers(query)
        return value

    def error(self, statement, *values):
        """The statement's error number, or None."""
        try:
            self.run(statement, *values)
        except pymysql.MySQLError as error:
            return error.args[0]
        return None

    def hang_up(self):
        """Fails the statement that another thread is waiting for."""
        with suppress(AttributeError, OSError):
            self._connection._sock.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(pymysql.Error):
            self._connection.close()


class Server(Process):
    def __init__(self, folder, module):
        super().__init__(folder, "mariadb")
        self.module = module
        self.data = folder / "data"
        self._sessions = []

    def options(self):
        """Only the oracle is InnoDB's, so nothing of that needs to reach the disk."""
        return (
            *("--no-defaults", f"--basedir={BASE}", f"--datadir={self.data}"),
            f"--tmpdir={self.folder}",
            *("--innodb-buffer-pool-size=64M", "--innodb-log-file-size=16M"),
            *("--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync"),
            *("--innodb-file-per-table=0", "--innodb-stats-persistent=0", "--sync-frm=0"),
        )

    def install(self):
        program = BASE / "bin/mariadb-install-db"
        assert program.exists(), f"{program} is missing. Run: make engine"
        host.run(str(program), *self.options(), "--skip-test-db", "--skip-name-resolve")

    def start(self, *options):
        if self.module:
            options += (f"--plugin-dir={BUILT}", "--plugin-load-add=ha_lostwax.so")
            options += (f"--lostwax-address=unix:{self.module.socket}",)
        self.launch(
            *(BASE / "sbin/mariadbd", *self.options(), *options),
            *("--user=root", "--skip-networking", f"--socket={self.socket}", "--skip-grant-tables"),
            *("--character-set-server=utf8mb4", "--default-time-zone=+00:00"),
            *("--max-allowed-packet=256M", "--max-sort-length=8192", "--sort-buffer-size=8M"),
        )

    def restart(self, *options):
        self.close_sessions()
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, f"MariaDB did not end cleanly: see {self.log}"
        self.start(*options)

    def session(self, database=None, engine=None):
        self._sessions.append(Session(database, engine, unix_socket=str(self.socket)))
        return self._sessions[-1]

    def close_sessions(self):
        while self._sessions:
            self._sessions.pop().close()

    def fresh(self, database, engine):
        """A session in an empty database of that name."""
        session = self.session(engine=engine)
        for verb in ("DROP DATABASE IF EXISTS", "CREATE DATABASE", "USE"):
            session.run(f"{verb} {database}")
        return session

    def client(self, program, *arguments, stdin=b""):
        command = [BASE / "bin" / program, "--no-defaults", "--user=root"]
        command += [f"--socket={self.socket}", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout
