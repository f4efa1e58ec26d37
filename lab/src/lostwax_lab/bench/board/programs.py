"""The programs of a measurement, each spoken to by lines, and the folder that they share."""

import array
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab import paths, wait
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import LabError

MAC = "52:54:00:00:00:01"
BLOCK = 4096
GUEST_SOCKET = "guest.sock"
SWITCH_SOCKET = "switch.sock"
_PATIENCE = 30


@dataclass(frozen=True)
class Plan:
    rounds: int = 5
    seconds: float = 2
    volume_mib: int = 1024


class Program:
    def __init__(self, folder: Path, *command: str | Path) -> None:
        self._name = Path(command[0]).name
        self._log = folder / "log"
        pipe = subprocess.PIPE
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                command, cwd=folder, stdin=pipe, stdout=pipe, stderr=log, text=True, bufsize=1
            )

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        """Most end by themselves once their input has."""
        with suppress(subprocess.TimeoutExpired, BrokenPipeError):
            self._process.communicate(timeout=1)
        self._process.kill()
        self._process.wait()

    def tell(self, line: object) -> None:
        print(line, file=self._process.stdin)

    def hear(self, pattern: str) -> re.Match[str]:
        """The next line that has it. A program that keeps us waiting is ended."""
        watchdog = threading.Timer(_PATIENCE, self._process.kill)
        watchdog.start()
        try:
            for line in self._process.stdout or ():
                if found := re.search(pattern, line):
                    return found
        finally:
            watchdog.cancel()
        raise self._ended()

    def answer(self) -> Json:
        return dict(json.loads(self.hear(r"^\{.*")[0]))

    def ask(self, line: object) -> Json:
        self.tell(line)
        return self.answer()

    def await_file(self, path: Path) -> None:
        wait.until(lambda: path.exists() or self._process.poll() is not None, path.name, _PATIENCE)
        if not path.exists():
            raise self._ended()

    def _ended(self) -> LabError:
        said = self._log.read_text(errors="replace")[-2000:]
        return LabError(f"{self._name} has ended: {said}")


class Ground:
    """A volume in the page cache, each of whose blocks begins with its own offset."""

    def __init__(self, folder: Path, plan: Plan, say: Callable[[str], None]) -> None:
        self._folder = folder
        self.plan = plan
        self.say = say
        self.volume = folder / "volume"
        self.resident_mib: list[float] = []
        words = array.array("Q", os.urandom(1 << 20))
        with self.volume.open("wb") as file:
            for start in range(0, plan.volume_mib << 20, 1 << 20):
                words[:: BLOCK // 8] = array.array("Q", range(start, start + (1 << 20), BLOCK))
                file.write(words)
            os.fsync(file)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    @contextmanager
    def host(self, folder: Path, *options: str) -> Iterator[Program]:
        """Ours. It answers for the first time once its guest has connected."""
        backend, load = paths.program("lostwax-backend"), paths.program("lostwax-board-load")
        ours = (folder, f"--backend={backend}", f"--volume={self.volume}", f"--mac={MAC}")
        with Program(folder, load, "host", *ours, *options) as program:
            program.await_file(folder / GUEST_SOCKET)
            yield program

    def note_memory(self, backend: Json) -> None:
        """All but what it shares with the guest, the card or the switch."""
        status = Path(f"/proc/{backend['backend']}/status").read_text()
        kib = re.findall(r"^Rss(?:Anon|File):\s*(\d+)", status, re.MULTILINE)
        self.resident_mib.append(sum(map(int, kib)) / 1024)
