"""The small guest with Debian's MPICH, and the job in files/mpi."""

import shutil
from pathlib import Path

from lostwax_lab.guests import disk, programs, small
from lostwax_lab.guests.commands import run

FILES = disk.FILES / "mpi"
_PROGRAMS = ("mpiexec.hydra", "hydra_pmi_proxy", "dbclient", "dropbearkey")
_LIBRARY = "libmpich.so.12"


def build(image: Path, work: Path, payload_bytes: int = small.PAYLOAD_BYTES) -> None:
    """Write the raw disk to `image`, using the empty folder `work`."""
    trees = small.Trees.make(work, ["mpich", "libmpich-dev"], payload_bytes=payload_bytes)
    for name in _PROGRAMS:
        programs.copy(trees.packages, trees.root, name)
    programs.copy_libraries(trees.packages, trees.root, [_LIBRARY])
    shutil.copytree(FILES / "root", trees.root, dirs_exist_ok=True)
    with (trees.root / "etc/init.d/boot").open("a") as boot:
        boot.write("\nmkdir /dev/shm  # UCX, under MPICH, does not start without it.\n")
    headers = trees.packages / "usr/include" / programs.LIBRARIES / "mpich"
    library = trees.root / "usr/lib" / programs.LIBRARIES / _LIBRARY
    run(
        *("gcc", "-s", "-O2", f"-I{headers}", f"-Wl,-rpath-link,{library.parent}"),
        *("-o", trees.root / "usr/bin/allreduce", FILES / "allreduce.c", library),
    )
    trees.write(image, small.DISK_BYTES + payload_bytes)
