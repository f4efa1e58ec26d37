"""The small guest with MariaDB, our storage engine from its package, and sysbench.

A plug-in loads only into the server that it was built for. So the server is the one that
`scripts/mariadb-engine` has unpacked, and the libraries are this machine's.
"""

import re
import shutil
from pathlib import Path

from lostwax_lab import paths
from lostwax_lab.guests import disk, programs, small
from lostwax_lab.guests.commands import GuestBuildError, run

DISK_BYTES = 3072 * disk.MIB
FILES = disk.FILES / "mariadb"
BUILT = paths.build_dir() / "mariadb"
PLUGIN = BUILT / "ha_lostwax.so"

_SERVER = BUILT / "server/usr"
_TRANSPORT = "vmw_vsock_virtio_transport"


def build(image: Path, work: Path) -> None:
    """Write the raw disk to `image`, using the empty folder `work`."""
    if not (package := next(BUILT.glob("mariadb-plugin-lostwax_*.deb"), None)):
        raise GuestBuildError(f"{BUILT} has no package of the engine; `make engine` builds it")
    trees = small.Trees.make(work, more_modules=[_TRANSPORT])
    root = trees.root
    run("dpkg-deb", "--extract", package, root)
    shutil.copytree(FILES / "root", root, dirs_exist_ok=True)
    for data in (_SERVER / "share/mysql", _SERVER / "share/mariadb", Path("/usr/share/sysbench")):
        if data.exists():
            shutil.copytree(data, root / "usr/share" / data.name)

    client = work / "timed-sql"
    headers = _SERVER / "include/mariadb"
    run(
        "gcc",
        "-s",
        "-O2",
        f"-I{headers}",
        "-o",
        client,
        FILES / "timed-sql.c",
        "-l:libmariadb.so.3",
    )
    for program in (_SERVER / "sbin/mariadbd", _SERVER / "bin/mariadb", client):
        _copy(program, root)
    _copy(Path("/usr/bin/sysbench"), root)
    _install_database(root / "var/lib/mysql", work)

    with (root / "etc/init.d/boot").open("a") as boot:
        boot.write(f"\nmodprobe {_TRANSPORT}\ndatabase start\n")
    inittab = root / "etc/inittab"
    inittab.write_text(f"::shutdown:/usr/bin/database stop\n{inittab.read_text()}")
    trees.write(image, DISK_BYTES)


def _copy(program: Path, root: Path) -> None:
    """The C library is replaced too. A newer one still runs the guest's other programs."""
    for library in re.findall(r"(/\S+) \(0x", run("ldd", program).decode()):
        shutil.copy(library, root / "usr/lib" / programs.LIBRARIES)
    shutil.copy(program, root / "usr/bin")


def _install_database(folder: Path, work: Path) -> None:
    """Any MariaDB that starts deletes the temporary tables in its tmpdir, so this has its own."""
    folder.parent.mkdir(parents=True)
    run(
        *(_SERVER / "bin/mariadb-install-db", "--no-defaults", f"--basedir={_SERVER}"),
        *(f"--datadir={folder}", f"--tmpdir={work}"),
        *("--innodb-log-file-size=8M", "--skip-name-resolve"),
    )
