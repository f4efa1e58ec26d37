"""Follow a file while it is uploaded, during which the conductor polls nothing."""

import io
import os
import time
from collections.abc import Callable
from typing import BinaryIO

_REPORT_SECONDS = 1


class Watched(io.RawIOBase):
    """A file that now and then reports how much of it has been read, and its size."""

    def __init__(self, file: BinaryIO, report: Callable[[int, int], None]) -> None:
        self._file, self._report = file, report
        start = file.tell()
        self._size = file.seek(0, os.SEEK_END)
        file.seek(start)
        self._next_report = time.monotonic()

    def read(self, size: int = -1) -> bytes:
        """Read on, after a report if one is due."""
        if time.monotonic() >= self._next_report:
            self._report(self.tell(), self._size)
            self._next_report = time.monotonic() + _REPORT_SECONDS
        return self._file.read(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move, as a retry and the search for the body's length do."""
        return self._file.seek(offset, whence)
