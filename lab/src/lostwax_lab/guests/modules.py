"""Picks kernel modules, with all that they need, out of an unpacked kernel package."""

import lzma
import re
from collections.abc import Iterable
from pathlib import Path

from lostwax_lab.guests.commands import GuestBuildError

_DEPENDS = re.compile(rb"\0depends=([^\0]*)")


def copy(source: Path, target: Path, wanted: Iterable[str]) -> None:
    """Copy modules between two `lib/modules/VERSION` folders, uncompressed for a quick load."""
    available = {_name(path.name): path for path in source.rglob("*.ko*")}
    done = {_name(line) for line in (source / "modules.builtin").read_text().split()}
    pending = [_name(name) for name in wanted]
    target.mkdir(parents=True)
    while pending:
        name = pending.pop()
        if name in done:
            continue
        done.add(name)
        if name not in available:
            raise GuestBuildError(f"kernel {source.name} has no module {name}; update the recipe")
        path = available[name]
        code = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        (target / f"{name}.ko").write_bytes(code)
        if depends := _DEPENDS.search(code):
            pending += [_name(other) for other in depends[1].decode().split(",") if other]


def _name(file: str) -> str:
    """Spell a module's name as the kernel does, which takes `-` for `_`."""
    return Path(file).name.partition(".")[0].replace("-", "_")
