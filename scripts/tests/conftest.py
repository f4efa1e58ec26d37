import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Machine:
    """A PATH that holds basic tools and the programs that a test makes up, and nothing else."""

    def __init__(self, home):
        self.home = home
        self.bin = home / "bin"
        self.bin.mkdir()
        self.path = [self.bin]
        for tool in ("bash", "dirname", "env", "grep", "sed", "sort"):
            (self.bin / tool).symlink_to(shutil.which(tool))

    def program(self, name, script, folder=None):
        path = (folder or self.bin) / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def run(self, command, stdin=subprocess.DEVNULL, **variables):
        path = os.pathsep.join(map(str, self.path))
        return subprocess.run(
            [self.bin / "bash", "-euo", "pipefail", "-c", command],
            cwd=ROOT,
            env={"PATH": path, "HOME": str(self.home), **variables},
            stdin=stdin,
            capture_output=True,
            text=True,
            check=False,
        )


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
