"""`lostwax-load`, at the far end of a cable from the servers."""

import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab import host, paths
from lostwax_lab.bench.images.ground import NOISE_START, Server
from lostwax_lab.clients.http import Json
from lostwax_lab.errors import HostError, LabError
from lostwax_lab.machine.hardware import MIB

CHUNK = 64 << 10
FIRST_CHUNK = NOISE_START // CHUNK
CHUNKS_PER_MIB = MIB // CHUNK

SERVERS_END = "servers"
CLIENTS_END = "clients"
SERVICE = "10.79.0.1:7470"

_CONDUCTORS = 8


@dataclass(frozen=True)
class Cable:
    """A veth pair from this network namespace to that of the clients."""

    _enter: tuple[str, ...]
    _program: Path

    def set_mtu(self, mtu: int) -> None:
        host.run("ip", "link", "set", SERVERS_END, "mtu", str(mtu))
        self.ip("link", "set", CLIENTS_END, "mtu", str(mtu))

    def limit(self, rate: str) -> None:
        """Slow down what the servers send."""
        shape = ("tbf", "rate", rate, "burst", "128kb", "latency", "50ms")
        host.run("tc", "qdisc", "add", "dev", SERVERS_END, "root", *shape)

    def ip(self, *arguments: str) -> None:
        host.run("nsenter", *self._enter, host.program("ip"), *arguments)

    def load(self, *arguments: str | Path) -> Json:
        figures: Json = json.loads(host.run("nsenter", *self._enter, self._program, *arguments))
        return figures


@contextmanager
def cable() -> Iterator[Cable]:
    program = paths.build_dir() / "bin" / "lostwax-load"
    if not program.exists():
        raise HostError(f"{program} is missing. Run: make build")
    # It holds the namespace open until its input ends.
    command = [host.program("unshare"), "--net", "sh", "-c", "echo; read -r _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        far_end = ("peer", "name", CLIENTS_END, "netns", str(holder.pid))
        host.run("ip", "link", "add", SERVERS_END, "up", "type", "veth", *far_end)
        host.run("ip", "address", "add", "10.79.0.1/24", "dev", SERVERS_END)
        made = Cable(("--target", str(holder.pid), "--net"), program)
        made.ip("address", "add", "10.79.0.2/24", "dev", CLIENTS_END)
        made.ip("link", "set", CLIENTS_END, "up")
        yield made


def enrol(server: Server, raw: Path, name: str, nodes: int) -> tuple[str, ...]:
    """Deploy an image to so many nodes, and return the options that make `lostwax-load` them."""

    def create(node: int) -> object:
        request = {"image": raw.stem, "node": f"{name}-{node}"}
        return server.api.request("POST", "/v1/deployments", request).json()

    with ThreadPoolExecutor(_CONDUCTORS) as pool:
        created = list(pool.map(create, range(nodes)))
    roster = raw.with_name(f"{name}.json")
    roster.write_text(json.dumps(created))
    return f"--service={SERVICE}", f"--roster={roster}", f"--image={raw}"


def span(mib: int, passes: int = 1) -> tuple[str, ...]:
    """The options that name the start of an image's noise."""
    return f"--first={FIRST_CHUNK}", f"--count={mib * CHUNKS_PER_MIB}", f"--passes={passes}"


def mib_per_second(figures: Json) -> float:
    return float(figures["bytes"] / MIB / figures["seconds"])


def checked(figures: Json) -> Json:
    if figures["failures"]:
        raise LabError(f"Nodes failed: {figures['causes']}")
    return figures
