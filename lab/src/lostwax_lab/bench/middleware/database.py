"""The guest's MariaDB, with a client beside it, and the base's count of the guest's kicks."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from lostwax_lab.bench.board.programs import Program
from lostwax_lab.boards.guest import DirectGuest
from lostwax_lab.clients.http import Json

OURS = "lostwax"
ENGINES = {OURS: "LOSTWAX", "innodb": "InnoDB", "aria": "Aria TRANSACTIONAL=1"}

# A peer's cache holds all that it works on, and no turn fills its log.
_OPTIONS = (
    *("--innodb-buffer-pool-size=384M", "--innodb-log-file-size=256M"),
    *("--innodb-flush-log-at-trx-commit=1", "--innodb-flush-method=O_DIRECT"),
    *("--innodb-io-capacity=2000", "--aria-pagecache-buffer-size=256M"),
)
_REDO_LOG = "/var/lib/mysql/ib_logfile0"
# The base's metrics are up to 0.2 s old.
_METRICS_LAG = 0.3
_ROUND_TRIPS = (
    "SELECT variable_value FROM information_schema.global_status "
    "WHERE variable_name = 'lostwax_round_trips'"
)


@dataclass(frozen=True)
class Turn:
    rows: int
    seconds: float
    counts: Counter[str]
    """Of `kicks` and of `requests`."""
    later: Counter[str] = field(default_factory=Counter)
    """For the pages that the engine had left in its cache."""


class Database:
    def __init__(self, guest: DirectGuest) -> None:
        self._guest = guest
        self._connection = ExitStack()
        self._quiet_since = 0.0

    def __enter__(self) -> Self:
        # In service the log has long since wrapped, and a commit allocates no block for it.
        self._guest.run(f"database stop; database start {' '.join(_OPTIONS)}")
        self.restart(f"dd if={_REDO_LOG} of={_REDO_LOG} bs=4M conv=notrunc,fsync")
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def restart(self, meanwhile: str = "sync") -> None:
        """This empties every cache of the guest's. Those of the host stay."""
        self._connection.close()
        self._guest.run(
            f"database stop; {meanwhile}; echo 1 > /proc/sys/vm/drop_caches; "
            f"database start {' '.join(_OPTIONS)}; sync"
        )
        client = Program(self._guest.node.lab.state.logs, *self._guest.ssh_command(), "timed-sql")
        self._client = self._connection.enter_context(client)

    def _ask(self, statement: str, times: int = 1, size: int = 0) -> Json:
        answer = self._client.ask(f"{times} {size} {statement}")
        self._quiet_since = time.monotonic()
        return answer

    def _counts(self) -> Counter[str]:
        """On both devices, whichever engine is at work."""
        round_trips = self._client.ask(f"1 0 {_ROUND_TRIPS}")["first"]
        time.sleep(max(0, self._quiet_since + _METRICS_LAG - time.monotonic()))
        metrics = self._guest.node.bmc.metrics()
        disk, channel = metrics["Backend"], metrics["Channel"]
        return Counter(
            kicks=disk["Notifications"] + channel["Notifications"],
            requests=disk["Requests"]["Count"] + round_trips,
        )

    def _write_back(self, table: str) -> None:
        """Or one engine's pages would go to the disk in the turn of the next."""
        if not table.endswith(OURS):
            self._ask(f"FLUSH TABLES {table} FOR EXPORT")
            self._ask("UNLOCK TABLES")

    def number(self, query: str) -> int:
        return int(self._ask(query)["first"])

    def create(self, engine: str, name: str) -> str:
        table, columns = f"{name}_{engine}", "id INT AUTO_INCREMENT PRIMARY KEY, v MEDIUMBLOB"
        self._ask(f"CREATE TABLE {table} ({columns}) ENGINE={ENGINES[engine]}")
        return table

    def load(self, engine: str, name: str, rows: int, size: int) -> str:
        table, batch = self.create(engine, name), 1000
        for first in range(0, rows, batch):
            count = min(batch, rows - first)
            self._ask("SET @noise = ?", size=count * size)
            piece = f"SUBSTRING(@noise, seq * {size} + 1, {size})"
            self._ask(
                f"INSERT INTO {table} SELECT seq + {first + 1}, {piece} FROM seq_0_to_{count - 1}"
            )
        self._write_back(table)
        return table

    def insert(self, table: str, rows: int, size: int) -> Turn:
        before = self._counts()
        seconds = self._ask(f"INSERT INTO {table} (v) VALUES (?)", rows, size)["seconds"]
        after = self._counts()
        self._write_back(table)
        return Turn(rows, seconds, after - before, self._counts() - after)

    def read(self, query: str, rows: int) -> tuple[Turn, int]:
        """Also gives the number that the query does."""
        before = self._counts()
        answer = self._ask(query)
        return Turn(rows, answer["seconds"], self._counts() - before), answer["first"]
