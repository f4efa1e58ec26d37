"""The hypervisor of an earlier commit."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from lostwax_lab import paths

from .tools import CHECKOUT, run

COMMIT = "b09c1ac451fcc70169ba2cafacc44118f5544e75"
"""It can be resident and take checkpoints, and knows nothing of fences or shared NICs."""

_TARGET = "x86_64-unknown-uefi"


def hypervisor():
    """Built once, by that commit's own scripts. None if the clone is too shallow to have it."""
    built = paths.build_dir() / "earlier" / f"{COMMIT}.efi"
    if built.exists():
        return built
    probe = ["git", "-C", CHECKOUT, "cat-file", "-e", COMMIT]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        return None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("git", "archive", f"--output={folder}/source.tar", COMMIT, cwd=CHECKOUT)
        run("tar", "--extract", "--file=source.tar", cwd=folder)
        options = ("--package=lostwax-thin", "--target", _TARGET, "--profile=hypervisor")
        run("scripts/cargo", "build", "--locked", "--target-dir=target", *options, cwd=folder)
        built.parent.mkdir(exist_ok=True)
        draft = built.with_suffix(".new")
        shutil.copy(folder / "target" / _TARGET / "hypervisor/lostwax.efi", draft)
        return draft.replace(built)
