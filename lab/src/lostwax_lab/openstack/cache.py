"""What is made once under build/openstack, and kept for as long as its recipe is the same."""

import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from shutil import rmtree

from lostwax_lab import paths
from lostwax_lab.errors import HostError

_ERROR_LINES = 15


def folder(name: str) -> Path:
    return (paths.build_dir() / "openstack").resolve() / name


def recipe(name: str) -> str:
    """The digest of what a part was made from."""
    return folder(f"{name}.recipe").read_text()


def ensure(name: str, inputs: Sequence[str | Path], notice: str, make: Callable[[], None]) -> None:
    """Empty `folder(name)` and call `make`, unless that has been done with these inputs.

    A path stands for its files' contents. Processes may race to call this.
    """
    stamp = folder(f"{name}.recipe")
    digest = hashlib.sha256(b"\0".join(_contents(inputs))).hexdigest()
    stamp.parent.mkdir(parents=True, exist_ok=True)
    with folder(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and folder(name).exists() and stamp.read_text() == digest:
            return
        print(f"{notice} (once)", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        rmtree(folder(name), ignore_errors=True)
        folder(name).mkdir()
        make()
        stamp.write_text(digest)


def run(
    *command: str | Path, cwd: Path | None = None, environment: Mapping[str, str] | None = None
) -> None:
    """Run one step of a recipe. A failure quotes the end of its output."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": "", **(environment or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    if done.returncode:
        ending = "\n".join(done.stdout.decode(errors="replace").splitlines()[-_ERROR_LINES:])
        raise HostError(f"{Path(command[0]).name} failed with status {done.returncode}:\n{ending}")


def _contents(inputs: Sequence[str | Path]) -> Iterator[bytes]:
    for item in inputs:
        if isinstance(item, str):
            yield item.encode()
            continue
        for file in filter(Path.is_file, [item, *sorted(item.rglob("*"))]):
            if file.suffix != ".pyc":
                yield bytes(file.relative_to(item.parent))
                yield file.read_bytes()
