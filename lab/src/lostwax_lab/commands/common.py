"""Options and output that several commands share."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click
import rich.console

from lostwax_lab import paths
from lostwax_lab.paths import StateDir

STATE_VARIABLE = "LOSTWAX_LAB_STATE"


def default_state() -> Path:
    return paths.build_dir() / "lab"


state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    envvar=STATE_VARIABLE,
    show_envvar=True,
    default=default_state,
    show_default="build/lab",
    callback=lambda _context, _option, path: StateDir(path),
    help="The lab's folder. Labs in different folders run side by side.",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def output(stderr: bool = False) -> rich.console.Console:
    """A console that takes all text literally."""
    return rich.console.Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def hint(state: StateDir, command: str, *arguments: str) -> str:
    """A command line for this lab that the user can paste."""
    program = "lostwax-lab" if shutil.which("lostwax-lab") else os.path.relpath(sys.argv[0])
    chosen = [] if state.root == default_state().resolve() else ["--state", str(state.root)]
    return shlex.join([program, command, *chosen, *arguments])
