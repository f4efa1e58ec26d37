"""Show how much of an image's file has arrived, while it is sent or fetched."""

import math
import os
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from osc_lib.exceptions import CommandError
from rich.live import Live

from lostwax_client import columns, watch

_PIECE = 1 << 20


class Meter:
    """One import's bar, or its lines where there is no terminal."""

    def __init__(self, live: Live, stream: TextIO, name: str) -> None:
        self._live = live
        self._stream = stream
        self._name = name
        self._first: tuple[float, int] | None = None
        self._shown: set[str] = set()

    def show(self, done: int, total: int | None) -> None:
        """The rate is the mean since the first figure."""
        now = time.monotonic()
        since, before = self._first = self._first or (now, done)
        percent = min(100 * done / total, 100) if total else None
        parts = ["importing", columns.size(done) if percent is None else f"{percent:.1f}%"]
        if percent == 100:
            parts = ["storing"]
        elif done > before and now > since:
            rate = (done - before) / (now - since)
            parts.append(columns.rate(rate))
            if total:
                parts.append(f"ETA {columns.duration((total - done) / rate)}")
        row = (self._name, percent, ", ".join(parts))
        self._shown = watch.show(self._live, self._stream, [row], self._shown)


class Upload:
    """A file as the body of a request, which moves a meter as it is read."""

    def __init__(self, file: BinaryIO, meter: Meter, interval: float) -> None:
        self._file = file
        self._meter = meter
        self._interval = interval
        status = os.fstat(file.fileno())
        self.len = status.st_size - file.tell() if stat.S_ISREG(status.st_mode) else 0
        """What requests sends as the length. With 0, as of a pipe, it sends chunks."""

    def __iter__(self) -> Iterator[bytes]:
        sent, due = 0, -math.inf
        while piece := self._read():
            if time.monotonic() >= due:
                self._meter.show(sent, self.len)
                due = time.monotonic() + self._interval
            yield piece
            sent += len(piece)
        self._meter.show(sent, sent)

    def _read(self) -> bytes:
        try:
            return self._file.read(_PIECE)
        except OSError as error:
            # requests would take it for a fault of the network.
            raise CommandError(f"Cannot read {self._file.name}: {error.strerror}.") from error
