"""Runs the programs that make an image."""

import os
import shutil
import subprocess
from pathlib import Path

from lostwax_lab.errors import LabError

# Debian leaves these off an ordinary user's PATH, and mke2fs and sgdisk live there.
_ADMIN_PATH = ("/usr/sbin", "/sbin")
_ERROR_LINES = 15


class GuestBuildError(LabError):
    """A guest image could not be built."""


def run(*argv: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """Run a program and return its output. A failure quotes the end of its diagnostics."""
    path = os.pathsep.join([*os.get_exec_path(), *_ADMIN_PATH])
    program = Path(argv[0]).name
    if shutil.which(argv[0], path=path) is None:
        raise GuestBuildError(f"{program} is not installed; `make setup` installs it")
    result = subprocess.run(
        argv,
        cwd=cwd,
        env={**os.environ, "PATH": path, "LC_ALL": "C.UTF-8"},
        input=stdin,
        capture_output=True,
        check=False,
    )
    if result.returncode != 0:
        lines = (result.stderr or result.stdout).decode(errors="replace").splitlines()
        tail = "\n".join(lines[-_ERROR_LINES:])
        raise GuestBuildError(f"{program} failed with status {result.returncode}:\n{tail}")
    return result.stdout
