"""Loads on the small guest, timed from outside it.

The guest counts the bytes that a load has moved, and the host's clock says when. So nothing that
happens to the guest's clocks can change a rate.
"""

import select
import subprocess
import time
from typing import Self

from lostwax_lab.errors import GuestError
from lostwax_lab.instance import Instance

SMALL_READ_BYTES = 4096

_FILE = "/root/scratch"
_FILE_MIB = 64
_FIO = f"fio --name=load --thread --filename={_FILE} --direct=1 --time_based --runtime=1d"
_ON_EACH_CPU = "for n in $(seq $(nproc)); do start taskset -c $((n - 1)) {} /dev/zero; done"

# Several, since the emulator now and then runs one program's inner loop a fifth slower.
CPU_LOADS = {
    "sha256": _ON_EACH_CPU.format("sha256sum"),
    "gzip": _ON_EACH_CPU.format("gzip -c"),
    "wc": _ON_EACH_CPU.format("wc"),
}
LOADS = CPU_LOADS | {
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
echo $bytes
while read -r _; do count; echo $bytes; done
"""
# More than a program reads while it starts.
_STARTED_BYTES = 256 << 10
_PATIENCE_SECONDS = 300


def prepare(instance: Instance) -> None:
    """Write the file that the disk loads use, which also makes its blocks filled ones."""
    instance.run(
        "dd if=/dev/urandom of=/tmp/piece bs=1M count=1 iflag=fullblock status=none; "
        f"for _ in $(seq {_FILE_MIB}); do cat /tmp/piece; done > {_FILE}; sync"
    )


class Load:
    """Runs for the length of a `with` block, at both ends of which the node must be running."""

    def __init__(self, instance: Instance, name: str) -> None:
        self._instance, self._name = instance, name
        script = _SCRIPT.format(load=LOADS[name], started_bytes=_STARTED_BYTES)
        self._ssh = subprocess.Popen(
            [*instance.ssh_command(), script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )

    def __enter__(self) -> Self:
        self._count()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._ssh.communicate(timeout=_PATIENCE_SECONDS)
        finally:
            self._ssh.kill()

    def rate(self, seconds: float) -> float:
        """Bytes a second, over about this long."""
        began, before = self._mark()
        time.sleep(seconds)
        ended, after = self._mark()
        return (after - before) / (ended - began)

    def _mark(self) -> tuple[float, int]:
        assert self._ssh.stdin
        self._ssh.stdin.write(b"\n")
        count = self._count()
        return time.monotonic(), count

    def _count(self) -> int:
        ssh = self._ssh
        assert ssh.stdout
        assert ssh.stderr
        ready, _, _ = select.select([ssh.stdout], [], [], _PATIENCE_SECONDS)
        if not ready or not (line := ssh.stdout.readline()):
            ssh.kill()
            said = ssh.stderr.read().decode(errors="replace").strip() or "no answer"
            ending = self._instance.console.ending()
            raise GuestError(f"The {self._name} load failed: {said}. {ending}")
        return int(line)
