"""A build by one of the templates."""

import json
import os
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lostwax_lab import host, paths
from lostwax_lab.errors import LabError
from lostwax_lab.machine.console import plain

_QUOTED_LINES = 12


@dataclass(frozen=True)
class Build:
    template: str = "debian"
    variables: Mapping[str, str] = field(default_factory=dict)
    variable_files: tuple[Path, ...] = ()


def templates() -> Path:
    return paths.checkout() / "packer-templates"


def program() -> Path:
    return paths.checkout() / "scripts" / "packer"


def list_value(items: tuple[str, ...]) -> str:
    """In HCL, where a string's ${ and %{ would begin a template."""
    return json.dumps(items).replace("${", "$${").replace("%{", "%%{")


def _without_bom(file: Path, copy: Path) -> Path:
    """Packer also tells JSON from HCL by the name's end, and takes no other."""
    copy = copy.with_suffix(".json" if file.suffix.lower() == ".json" else ".hcl")
    content = file.read_bytes()
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    copy.write_text(content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace"))
    return copy


def build(recipe: Build, name: str, output: Path, say: Callable[[str], None]) -> Path:
    """An earlier image of that name stays until this one is finished."""
    with tempfile.TemporaryDirectory(prefix=".build-", dir=output) as folder:
        work = Path(folder).resolve()
        variables = {**recipe.variables, "name": name, "output": str(work / "out")}
        files = [
            _without_bom(file, work / f"{number}-{file.name}")
            for number, file in enumerate(recipe.variable_files)
        ]
        arguments = [
            *("build", "-color=false", "-parallel-builds=1"),
            *(f"-var-file={file}" for file in files),
            *(f"-var={key}={value}" for key, value in variables.items()),
            str(templates() / recipe.template),
        ]
        try:
            _run(arguments, work, output / "packer.log", say)
        finally:
            if (console := work / "out.console.log").exists():
                console.replace(output / "console-build.log")
        return (work / "out" / f"{name}.qcow2").replace(output / f"{name}.qcow2")


def _apt_settings() -> str:
    """A machine whose mirror is a snapshot has turned these checks off."""
    lines = host.run("apt-config", "dump").splitlines()
    return "\n".join(line for line in lines if line.startswith("Acquire::Check-"))


def _run(arguments: list[str], work: Path, log: Path, say: Callable[[str], None]) -> None:
    defaults = {"PACKER_CACHE_DIR": str(work / "cache"), "PKR_VAR_apt_settings": _apt_settings()}
    last: deque[str] = deque(maxlen=_QUOTED_LINES)
    with (
        log.open("w", buffering=1) as file,
        subprocess.Popen(
            [program(), *arguments],
            env=defaults | dict(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        ) as packer,
    ):
        assert packer.stdout
        try:
            for line in (plain(raw).rstrip() for raw in packer.stdout):
                print(line, file=file)
                if line:
                    last.append(line)
                    say(line)
        except BaseException:
            # Packer ends its virtual machine only if it is asked once, and is left the time.
            os.killpg(packer.pid, signal.SIGINT)
            packer.communicate()
            raise
    if packer.returncode:
        quoted = "".join(f"\n  | {line}" for line in last)
        raise LabError(f"Packer failed. Its log ({log}) ends with:{quoted}")
