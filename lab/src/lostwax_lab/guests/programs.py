"""Copies programs out of unpacked packages, with just the libraries that they load."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lostwax_lab.guests.commands import GuestBuildError, run

LIBRARIES = "x86_64-linux-gnu"


def find(packages: Path, name: str) -> Path:
    return _first(packages, name, ("usr/bin", "usr/sbin", "bin", "sbin"))


def _library(packages: Path, name: str) -> Path:
    return _first(packages, name, (f"usr/lib/{LIBRARIES}", f"lib/{LIBRARIES}"))


def _first(packages: Path, name: str, folders: Iterable[str]) -> Path:
    for folder in folders:
        if (path := packages / folder / name).exists():
            return path
    raise GuestBuildError(f"none of the guest's packages holds {name}; update the recipe")


def copy(packages: Path, tree: Path, name: str) -> None:
    """Copy a program. A library that `tree` has already is left as it is."""
    program = find(packages, name)
    target = tree / "usr/bin" / name
    target.unlink(missing_ok=True)  # It may be a link to BusyBox.
    shutil.copy(program, target)
    copy_libraries(packages, tree, _needed(program))


def copy_libraries(packages: Path, tree: Path, names: Iterable[str]) -> None:
    for name in names:
        target = tree / "usr/lib" / LIBRARIES / name
        if not target.exists():
            shutil.copy(_library(packages, name), target)
            copy_libraries(packages, tree, _needed(target))


def leave_out(packages: Path, tree: Path, name: str, libraries: Iterable[str]) -> None:
    """Let a program start without libraries that it links to and will not use.

    The loader insists on finding every function, so each library gets a stand-in that has the
    ones which the program imports. To call one is an illegal instruction.
    """
    imported = _symbols(find(packages, name), "--undefined-only")
    for library in libraries:
        functions = imported & _symbols(_library(packages, library), "--defined-only")
        _write_stand_in(tree / "usr/lib" / LIBRARIES / library, functions)


def _write_stand_in(target: Path, functions: set[str]) -> None:
    versions = defaultdict(list)
    source = ""
    for function, _, version in sorted(symbol.partition("@") for symbol in functions):
        source += f"void {function}(void) {{ __builtin_trap(); }}\n"
        if version:
            versions[version].append(f"{function};")
    script = target.with_name(f"{target.name}.versions")
    nodes = [f"{version} {{ {' '.join(members)} }};" for version, members in versions.items()]
    script.write_text("\n".join(nodes) or "{ global: *; };")
    run(
        *("gcc", "-shared", "-nostdlib", "-s", f"-Wl,--version-script={script.name}"),
        *("-o", target.name, "-x", "c", "-"),
        cwd=target.parent,
        stdin=source.encode(),
    )
    script.unlink()


def _needed(file: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", file).decode())


def _symbols(file: Path, which: str) -> set[str]:
    """Dynamic symbols, as `NAME` or `NAME@VERSION`."""
    listing = run("nm", "--dynamic", "--format=just-symbols", which, file).decode()
    return set(listing.replace("@@", "@").split())
