"""Running `lostwax-lab` as a user would."""

import subprocess
import sys
from pathlib import Path

# With these two dropped, even root must take the unprivileged way, through a user namespace.
UNPRIVILEGED = ["setpriv", "--bounding-set=-sys_admin,-net_admin", "--inh-caps=-all"]
COMMAND = [*UNPRIVILEGED, Path(sys.executable).with_name("lostwax-lab")]


def lostwax_lab(*arguments, status=0):
    done = subprocess.run(
        [*COMMAND, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def processes_in(namespace):
    """The ids of the processes in a network namespace, named as in /proc/PID/ns/net."""
    found = []
    for link in Path("/proc").glob("[0-9]*/ns/net"):
        try:
            if str(link.readlink()) == namespace:
                found.append(int(link.parts[2]))
        except (FileNotFoundError, PermissionError, ProcessLookupError):
            continue
    return found
