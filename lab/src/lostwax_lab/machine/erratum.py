"""Working round two races between QEMU's CPUs, in the memory of each emulator that the lab starts.

Whenever any CPU loads its floating-point state, `cpu_clear_ignne` rewrites a word of the first
CPU's with no lock. That word also says whether nested paging is on. If the first CPU enters or
leaves its guest at that moment, it runs the hypervisor under nested paging, or the guest without.
The function only serves the way in which MS-DOS handled floating-point errors, so the lab makes it
return at once.

`cpu_get_ticks` reads the host's TSC with no fence, which some hosts do before they have its lock.
It takes such a reading for a step back, and adds the step to the guest's TSC for good. Two CPUs
that read the time then gain milliseconds on the HPET. The lab removes that addition. The function
still returns no less than it last did.
"""

import functools
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.errors import LabError

_LOG = logging.getLogger(__name__)
_RETURN, _NOTHING = b"\xc3", b"\x90"


@dataclass(frozen=True)
class _Patch:
    function: str
    old: bytes
    """Code that the function has once, or none for its start."""
    new: bytes
    risk: str


_PATCHES = (
    _Patch("cpu_clear_ignne", b"", _RETURN, "may hang under the hypervisor"),
    # In Debian 12's build: add rcx, rdx; sub rcx, rax; mov rax, rdx. The offset is in rcx.
    _Patch(
        "cpu_get_ticks", bytes.fromhex("4801d1 4829c1 4889d0"), 6 * _NOTHING, "may distrust its TSC"
    ),
)


@functools.cache
def _extent(program: Path, function: str) -> tuple[int, int]:
    """Its offset and size. QEMU exports its functions, for its modules."""
    symbols = host.run("nm", "--dynamic", "--defined-only", "--print-size", program)
    found = re.search(rf"^(\w+) (\w+) T {function}\b", symbols, re.MULTILINE)
    if not found:
        raise LabError(f"{program} does not export {function}")
    return int(found[1], 16), int(found[2], 16)


def _load_address(process: Path, program: Path) -> int:
    """0 for a program that is not position-independent, whose symbols are its addresses."""
    with program.open("rb") as elf:
        is_relocated = elf.read(17)[16] == 3  # ET_DYN
    mappings = (process / "maps").read_text().splitlines()
    first = next(line for line in mappings if line.endswith(str(program)))
    return int(first.partition("-")[0], 16) if is_relocated else 0


def _apply(patch: _Patch, process: Path) -> None:
    if os.uname().machine != "x86_64":
        raise LabError("the host is not x86-64")
    program = (process / "exe").readlink()
    offset, size = _extent(program, patch.function)
    address = _load_address(process, program) + offset
    with (process / "mem").open("r+b", buffering=0) as memory:
        code = os.pread(memory.fileno(), size, address)
        if patch.old and code.count(patch.old) != 1:
            raise LabError(f"{patch.function} has other code in {program}")
        os.pwrite(memory.fileno(), patch.new, address + code.index(patch.old))


def mend(pid: int) -> None:
    """The emulator must be our child, and must have answered but not yet run its CPUs."""
    for patch in _PATCHES:
        try:
            _apply(patch, Path(f"/proc/{pid}"))
        except (LabError, OSError) as error:
            _LOG.warning("A busy guest with several CPUs %s: %s", patch.risk, error)
