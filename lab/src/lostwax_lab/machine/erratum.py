"""Working round a race in QEMU's emulation of AMD-V on several CPUs.

Whenever any CPU loads its floating-point state, `cpu_clear_ignne` rewrites a word of the first
CPU's with no lock. That word also says whether nested paging is on. If the first CPU enters or
leaves its guest at that moment, it runs the hypervisor under nested paging, or the guest without.

The function only serves the way in which MS-DOS handled floating-point errors. So the lab makes it
return at once, in the memory of each emulator that it has started.
"""

import functools
import logging
import os
import re
from pathlib import Path

from lostwax_lab import host
from lostwax_lab.errors import LabError

_LOG = logging.getLogger(__name__)
_FUNCTION = "cpu_clear_ignne"
_RETURN = b"\xc3"


@functools.cache
def _offset(program: Path) -> int:
    """QEMU exports its functions, for its modules."""
    symbols = host.run("nm", "--dynamic", "--defined-only", program)
    found = re.search(rf"^(\w+) T {_FUNCTION}\b", symbols, re.MULTILINE)
    if not found:
        raise LabError(f"{program} does not export {_FUNCTION}")
    return int(found[1], 16)


def _load_address(process: Path, program: Path) -> int:
    """0 for a program that is not position-independent, whose symbols are its addresses."""
    with program.open("rb") as elf:
        is_relocated = elf.read(17)[16] == 3  # ET_DYN
    mappings = (process / "maps").read_text().splitlines()
    first = next(line for line in mappings if line.endswith(str(program)))
    return int(first.partition("-")[0], 16) if is_relocated else 0


def mend(pid: int) -> None:
    """The emulator must be our child, and must have answered but not yet run its CPUs."""
    process = Path(f"/proc/{pid}")
    try:
        if os.uname().machine != "x86_64":
            raise LabError("the host is not x86-64")
        program = (process / "exe").readlink()
        address = _load_address(process, program) + _offset(program)
        with (process / "mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), _RETURN, address)
    except (LabError, OSError) as error:
        _LOG.warning("A busy guest with several CPUs may hang under the hypervisor: %s", error)
