"""The stock guest with ifenslave, which ifupdown needs for the bonds that cloud-init asks for."""

from pathlib import Path

from lostwax_lab.guests import bootstrap, disk
from lostwax_lab.guests.commands import run

# The package is these scripts and their manual.
_HOOKS = [f"etc/network/{stage}.d/ifenslave" for stage in ("if-pre-up", "if-up", "if-post-down")]


def build(debian: Path, image: Path, work: Path) -> None:
    """Write to `image` a copy of the raw disk `debian` with the package's files."""
    bootstrap.extract(["ifenslave"], work / "packages")
    run("cp", "--sparse=always", debian, image)
    script = "".join(f"write packages/{hook} /{hook}\n" for hook in _HOOKS)
    root = f"{image}?offset={disk.ROOT_START}"
    run("debugfs", "-w", "-f", "-", root, cwd=work, stdin=script.encode())
