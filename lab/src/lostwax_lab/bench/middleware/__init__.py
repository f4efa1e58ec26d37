"""MariaDB with its tables on the host, against its own engines on virtio-blk, in one guest."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lostwax_lab.bench.middleware import report
from lostwax_lab.bench.middleware.database import ENGINES, Database, Turn
from lostwax_lab.boards.guest import DirectGuest
from lostwax_lab.boards.spec import Equipment
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError
from lostwax_lab.image import Image
from lostwax_lab.lab import Lab
from lostwax_lab.machine.hardware import GIB

MOST_ROUNDS = 10
"""More would fill the guest's disk."""

# By the KiB of a row, so many rows make a turn. Each turn takes about as long.
_ROWS = {1: 500, 4: 400, 16: 250, 64: 120, 256: 48, 512: 28}
_SCAN_TABLE_ROWS = 40_000
_SCAN_ROW_BYTES = 1024
_WARM_UP_ROWS = 500


@dataclass(frozen=True)
class Plan:
    rounds: int = 5
    in_vm: bool = False
    scale: float = 1
    """Multiplies the numbers of rows."""


def run(lab: Lab, image: Image, plan: Plan, say: Callable[[str], None]) -> Json:
    boards, vms = (0, 1) if plan.in_vm else (1, 0)
    equipment = Equipment(boards, vms, 2, memory_mib=1536, volume_bytes=image.roomy_disk_bytes)
    (slot,) = lab.add_base("bench", equipment).slots
    say("Booting the guest")
    guest = DirectGuest.create(slot, image, tables_quota=4 * GIB)
    guest.wait_for_login()
    guest.wait_until_whole()
    turns: report.Turns = defaultdict(lambda: defaultdict(list))
    with Database(guest) as database:
        for workload, engine, turn in _scans(database, plan, say):
            turns[workload][engine].append(turn)
        for workload, engine, turn in _inserts(database, plan, say):
            turns[workload][engine].append(turn)
    return report.summarize(turns)


def _order(round_number: int) -> list[str]:
    """Each engine goes first in its turn."""
    names, first = list(ENGINES), round_number % len(ENGINES)
    return names[first:] + names[:first]


def _inserts(
    database: Database, plan: Plan, say: Callable[[str], None]
) -> Iterator[tuple[str, str, Turn]]:
    """A commit for each row. Round 0 warms the emulator up, and does not count."""
    for kib, usual in _ROWS.items():
        say(f"Inserting rows of {kib} KiB")
        rows, size = round(usual * plan.scale), kib * 1024
        tables = {engine: database.create(engine, f"rows{kib}") for engine in ENGINES}
        for number in range(plan.rounds + 1):
            for engine in _order(number):
                turn = database.insert(tables[engine], rows, size)
                if number:
                    yield f"{report.INSERT}{kib}k", engine, turn
        for table in tables.values():
            stored = database.number(f"SELECT SUM(LENGTH(v)) FROM {table}")
            _check(table, stored, (plan.rounds + 1) * rows * size)


def _scans(
    database: Database, plan: Plan, say: Callable[[str], None]
) -> Iterator[tuple[str, str, Turn]]:
    """The middle half of a table: with nothing of it in the guest's caches, and then again."""
    say("Loading the tables to scan")
    rows = round(_SCAN_TABLE_ROWS * plan.scale)
    tables, small_tables = (
        {engine: database.load(engine, name, count, _SCAN_ROW_BYTES) for engine in ENGINES}
        for name, count in (("scanned", rows), ("small", _WARM_UP_ROWS))
    )

    def scan(table: str, count: int) -> Turn:
        between = f"BETWEEN {count // 4 + 1} AND {count // 4 + count // 2}"
        query = f"SELECT SUM(LENGTH(v)) FROM {table} FORCE INDEX (PRIMARY) WHERE id {between}"
        turn, found = database.read(query, count // 2)
        _check(table, found, count // 2 * _SCAN_ROW_BYTES)
        return turn

    for number in range(plan.rounds):
        say(f"Scanning, round {number + 1}")
        database.restart()
        for engine in _order(number):
            scan(small_tables[engine], _WARM_UP_ROWS)
            for workload in report.SCANS:
                yield workload, engine, scan(tables[engine], rows)


def _check(table: str, found: int, expected: int) -> None:
    if found != expected:
        raise LabError(f"The table {table} gave {found} bytes, and not {expected}.")
