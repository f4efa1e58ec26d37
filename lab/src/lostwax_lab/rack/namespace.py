"""Starting, finding, joining and ending the namespaces that a lab lives in.

The supervisor is process 1 of its own PID namespace. However it ends, the kernel ends every
service and emulator with it, and the switches vanish with the network namespace. So there is no
clean-up code that a crash could skip.
"""

import ctypes
import fcntl
import os
import signal
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from lostwax_lab import host, wait
from lostwax_lab.errors import HostError, NotRunningError
from lostwax_lab.paths import StateDir

_NAMESPACES = ("--net", "--mount-proc", "--pid", "--fork", "--kill-child")
_FLOCK = struct.Struct("hhqqi0q")
"""Linux's `struct flock`: type, whence, start, length, process id."""


def unshare_command() -> list[str]:
    """Real privileges if we have them, or else a user namespace."""
    for privileges in ((), ("--user", "--map-root-user")):
        command = [host.program("unshare"), *privileges, *_NAMESPACES]
        trial = subprocess.run([*command, "true"], capture_output=True, text=True, check=False)
        if trial.returncode == 0:
            return command
    raise HostError(
        f"This user may not create namespaces ({trial.stderr.strip()}). Run as root, or allow "
        "them; on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    )


def try_lock(state: StateDir, mode: int = fcntl.LOCK_EX) -> IO[bytes] | None:
    """The lab's lock, held until the file is closed; None if the lab runs."""
    lock = state.lock.open("rb")
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def is_running(state: StateDir) -> bool:
    if not state.lock.exists():
        return False
    lock = try_lock(state, fcntl.LOCK_SH)
    if lock:
        lock.close()
    return lock is None


def start(
    state: StateDir, lock: IO[bytes], tethered: bool, descriptors: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Start the supervisor, with the lock and these descriptors. A tethered lab ends when we do."""
    command = [*unshare_command(), sys.executable, "-m", "lostwax_lab.rack.supervisor"]
    with state.log("supervisor").open("wb") as log:
        return subprocess.Popen(
            [*command, state.root, *(["--tethered"] if tethered else [])],
            stdin=subprocess.PIPE if tethered else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno(), *descriptors],
            start_new_session=True,
        )


def announce(state: StateDir) -> None:
    """Make this process the one that `supervisor_pid` finds, for as long as it lives."""
    fcntl.lockf(os.open(state.pid_lock, os.O_WRONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)


def supervisor_pid(state: StateDir) -> int:
    """The supervisor's id in our PID namespace. The kernel tells it, so it is never stale."""

    def holder() -> int | None:
        if not is_running(state):
            raise NotRunningError(f"No lab is running in {state.root}. Run: lostwax-lab up")
        with suppress(FileNotFoundError), state.pid_lock.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
            kind, *_, pid = _FLOCK.unpack(answer)
            if kind != fcntl.F_UNLCK and pid > 0:
                return int(pid)
        return None

    return wait.until(holder, "the lab's supervisor to start", timeout=60)


def join(state: StateDir) -> None:
    """Move this process into the lab's network for good. Call it before starting any thread."""
    theirs = Path(f"/proc/{supervisor_pid(state)}/ns")
    libc = ctypes.CDLL(None, use_errno=True)
    with ExitStack() as stack:
        files = [
            stack.enter_context((theirs / kind).open("rb"))
            for kind in ("user", "net")
            if not (theirs / kind).samefile(f"/proc/self/ns/{kind}")
        ]
        for file in files:
            if libc.setns(file.fileno(), 0):
                raise HostError(
                    f"Cannot enter the lab's network: {os.strerror(ctypes.get_errno())}. "
                    "Run this as the user who started the lab."
                )


def stop(state: StateDir) -> bool:
    """End the lab and all its processes. False if it was not running."""
    try:
        os.kill(supervisor_pid(state), signal.SIGKILL)
    except NotRunningError:
        return False
    except ProcessLookupError:
        pass
    # `unshare` holds the lock too, and outlives the last process of the namespace.
    wait.until(lambda: not is_running(state), "the lab's processes to end", 60, interval=0.05)
    return True
