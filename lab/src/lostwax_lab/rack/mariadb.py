"""A MariaDB server in the lab's network, for what SQLite cannot hold."""

from contextlib import suppress

from lostwax_lab import host, network, wait
from lostwax_lab.errors import HostError
from lostwax_lab.rack.site import Site

SERVICE = "mariadb"
PORT = 3306

_START_TIMEOUT = 300
_PROGRAMS = ("mariadbd", "mariadb-install-db", "mariadb")
# The data end with the lab, so nothing needs to reach the disk.
_TUNING = (
    "--innodb-buffer-pool-size=64M",
    "--innodb-log-file-size=16M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-file-per-table=0",
    "--sync-frm=0",
)


def url(database: str) -> str:
    """For `[database]connection`."""
    return f"mysql+pymysql://root@{network.LOOPBACK}:{PORT}/{database}?charset=utf8"


def execute(statements: str) -> str:
    """Run SQL, and return the rows, with tabs between the columns."""
    server = (f"--host={network.LOOPBACK}", f"--port={PORT}", "--user=root")
    return host.run("mariadb", "--no-defaults", *server, "-BN", "--execute", statements)


def start(lab: Site, *databases: str) -> None:
    """Run the server, unless it runs already, and give it these databases, empty."""
    if SERVICE not in lab.services():
        _launch(lab)
    for name in databases:
        execute(f"DROP DATABASE IF EXISTS `{name}`; CREATE DATABASE `{name}` CHARACTER SET utf8")


def _launch(lab: Site) -> None:
    def answering() -> bool:
        lab.check_services()
        with suppress(HostError):
            return bool(execute("SELECT 1"))
        return False

    for program in _PROGRAMS:
        host.program(program, package="mariadb-server-core mariadb-client-core")
    folder = lab.state.run / SERVICE
    options = ("--no-defaults", f"--datadir={folder}", *_TUNING)
    if not folder.exists():
        host.run("mariadb-install-db", *options, "--skip-test-db", "--skip-name-resolve")
    lab.add_service(
        SERVICE,
        [
            *(host.program("mariadbd"), *options, "--user=root", "--socket=socket"),
            *(f"--bind-address={network.LOOPBACK}", f"--port={PORT}", "--max-connections=500"),
            *("--skip-grant-tables", "--skip-name-resolve"),
        ],
    )
    wait.until(answering, f"MariaDB to answer (see {lab.state.log(SERVICE)})", _START_TIMEOUT)
