"""Loads on the small guest, timed from outside it.

The guest counts the bytes that a load has moved, and the host's clock says when. So nothing that
happens to the guest's clocks can change a rate.
"""

import select
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

from lostwax_lab.clients.http import Json
from lostwax_lab.errors import GuestError
from lostwax_lab.instance import Instance

SMALL_READ_BYTES = 4096

_FILE = "/root/scratch"
_FILE_MIB = 64
_FIO = f"fio --name=load --thread --filename={_FILE} --direct=1 --time_based --runtime=1d"
LOADS = {
    "cpu": "for n in $(seq $(nproc)); do start taskset -c $((n - 1)) sha256sum /dev/zero; done",
    "read": f"start {_FIO} --rw=read --bs=1m",
    "write": f"start {_FIO} --rw=write --bs=1m",
    "small_read": f"start {_FIO} --rw=randread --bs={SMALL_READ_BYTES}",
}

# The counting uses only the shell's built-ins, so that it starts no process beside the load.
_SCRIPT = """
set -e
start() {{ "$@" > /dev/null & pids="$pids $!"; }}
count() {{
    bytes=0
    for pid in $pids; do
        {{ read -r _ got; read -r _ put; }} < /proc/$pid/io
        bytes=$((bytes + got + put))
    done
}}
trap 'kill -KILL $pids; wait' EXIT
{load}
until count; [ $bytes -gt {started_bytes} ]; do usleep 100000; done
sleep {warm_up}
count; echo $bytes
sleep {seconds}
count; echo $bytes
"""
# More than a program reads while it starts.
_STARTED_BYTES = 256 << 10
# For the disk's rate limit and the copy's moderation to take hold.
_WARM_UP_SECONDS = 1
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Window:
    """A stretch of time under one load, with the deployment's status at its two ends."""

    seconds: float
    moved_bytes: int
    first: Json
    last: Json

    @property
    def rate(self) -> float:
        return self.moved_bytes / self.seconds

    @property
    def copy_rate(self) -> float:
        """By the service's count, which leaves out holes."""
        return float(self.last["served_bytes"] - self.first["served_bytes"]) / self.seconds

    def counted(self, pick: Callable[[Json], int]) -> int:
        """By how much one of the hypervisor's counts grew."""
        return pick(self.last["hypervisor"]) - pick(self.first["hypervisor"])


def prepare(instance: Instance) -> None:
    """Write the file that the disk loads use, which also makes its blocks filled ones."""
    instance.run(
        "dd if=/dev/urandom of=/tmp/piece bs=1M count=1 iflag=fullblock status=none; "
        f"for _ in $(seq {_FILE_MIB}); do cat /tmp/piece; done > {_FILE}; sync"
    )


def measure(instance: Instance, load: str, seconds: float) -> Window:
    script = _SCRIPT.format(
        load=LOADS[load], started_bytes=_STARTED_BYTES, warm_up=_WARM_UP_SECONDS, seconds=seconds
    )
    with subprocess.Popen(
        [*instance.ssh_command(), script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as ssh:

        def mark() -> tuple[float, int, Json]:
            assert ssh.stdout
            assert ssh.stderr
            ready, _, _ = select.select([ssh.stdout], [], [], seconds + _PATIENCE_SECONDS)
            now = time.monotonic()
            if not ready or not (line := ssh.stdout.readline()):
                ssh.kill()
                said = ssh.stderr.read().decode(errors="replace").strip() or "no answer"
                raise GuestError(f"The {load} load failed: {said}. {instance.console.ending()}")
            return now, int(line), instance.status()

        try:
            (began, before, first), (ended, after, last) = mark(), mark()
            ssh.wait(_PATIENCE_SECONDS)
        finally:
            ssh.kill()
    if after == before:
        raise GuestError(f"The {load} load stood still for {ended - began:.1f} s.")
    return Window(ended - began, after - before, first, last)
