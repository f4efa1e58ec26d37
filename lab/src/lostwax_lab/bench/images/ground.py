"""What the parts of the image service's benchmark stand on."""

import ctypes
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from lostwax_lab import host, paths
from lostwax_lab.clients.http import Json
from lostwax_lab.clients.images import Images
from lostwax_lab.errors import LabError
from lostwax_lab.guests.commands import run
from lostwax_lab.machine.hardware import MIB

NOISE_START = 2 * MIB


@dataclass(frozen=True)
class Server:
    pid: int
    addresses: Json
    """What `serve --json` printed."""
    api: Images

    def peak_rss_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return round(int(status.split("VmHWM:")[1].split()[0]) / 1024, 1)

    def cpu_seconds(self) -> float:
        """Of all its threads, in the kernel too."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        return time.clock_gettime(clock.value)


@dataclass(frozen=True)
class Ground:
    folder: Path
    """Empty at the start, and deleted at the end."""
    quick: bool
    """Sizes just large enough to show that the part works."""

    @property
    def store(self) -> Path:
        return self.folder / "store"

    @property
    def token(self) -> str:
        """That of the server which runs."""
        return (self.folder / "token").read_text()

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def images(self, *arguments: str | Path) -> Json:
        """Run `lostwax-images` on the store."""
        answer: Json = json.loads(host.run(*self._command(), *arguments))
        return answer

    def noise_image(self, name: str, mib: int) -> Path:
        raw = self.noise_disk(name, mib)
        self.images("import", raw, "--name", name)
        return raw

    def noise_disk(self, name: str, mib: int) -> Path:
        """A raw disk that can be deployed, and whose root is this much noise."""
        raw = self.folder / f"{name}.raw"
        raw.write_bytes(bytes(NOISE_START))
        random = Random(name)
        with raw.open("ab") as file:
            file.writelines(random.randbytes(MIB) for _ in range(mib))
            # For the backup table.
            file.write(bytes(MIB))
        table = f"label: gpt\ntype=uefi, start=1MiB, size=1MiB\nsize={mib}MiB\n"
        run("sfdisk", "--no-reread", "--no-tell-kernel", raw, stdin=table.encode())
        esp = ("-i", f"{raw}@@{MIB}")
        run("mformat", *esp, "-T", "2048", "::")
        run("mmd", *esp, "::EFI", "::EFI/BOOT")
        run("mcopy", *esp, "-", "::EFI/BOOT/BOOTX64.EFI", stdin=b"never started")
        return raw

    @contextmanager
    def serve(self, *options: str) -> Iterator[Server]:
        token = self.folder / "token"
        token.write_text(secrets.token_hex(32))
        log = self.folder / "serve.log"
        command = [*self._command(), "serve", "--http=127.0.0.1:0", f"--token-file={token}"]
        with (
            log.open("wb") as errors,
            subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=errors) as server,
        ):
            try:
                assert server.stdout
                if not (line := server.stdout.readline()):
                    raise LabError(f"The image service did not start: {log.read_text().strip()}")
                addresses = json.loads(line)
                api = Images(self.token, f"http://{addresses['http']}")
                yield Server(server.pid, addresses, api)
            finally:
                server.kill()

    def _command(self) -> tuple[str, str, str]:
        return str(paths.image_service()), f"--store={self.store}", "--json"
