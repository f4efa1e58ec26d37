"""A service that watches each serial console of a base, as any viewer would, and keeps a log."""

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from websockets.exceptions import WebSocketException

from lostwax_lab.boards.api import SlotApi
from lostwax_lab.boards.spec import BaseSpec, SlotSpec
from lostwax_lab.errors import LabError
from lostwax_lab.paths import StateDir

_RETRY_SECONDS = 0.2


class Transcript:
    """Each connection begins with the scrollback, of which the log may have a part already."""

    def __init__(self, log: BinaryIO) -> None:
        self._log = log
        self._known = bytearray()

    def resume(self, scrollback: bytes) -> None:
        """A reboot of the base empties the scrollback, and one that wraps is logged once more."""
        if not scrollback.startswith(self._known):
            self.forget()
        self.add(scrollback[len(self._known) :])

    def add(self, printed: bytes) -> None:
        self._known += printed
        self._log.write(printed)

    def forget(self) -> None:
        self._known.clear()


def _record(base: BaseSpec, slot: SlotSpec) -> None:
    api = SlotApi(base, slot.name)
    with base.console_log(slot).open("ab", buffering=0) as log:
        transcript = Transcript(log)
        while True:
            with suppress(LabError, OSError, WebSocketException), api.serial_console() as console:
                for count, message in enumerate(console):
                    (transcript.add if count else transcript.resume)(cast("bytes", message))
                # The base closes in good order only when the tenant has gone.
                transcript.forget()
                continue
            time.sleep(_RETRY_SECONDS)


def main() -> None:
    base = BaseSpec.load(StateDir(Path(sys.argv[1])), sys.argv[2])
    threads = [threading.Thread(target=_record, args=(base, slot)) for slot in base.slots]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    main()
