"""The guests that exist, and the cache that rebuilds one only when its recipe changes."""

import fcntl
import hashlib
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab import paths
from lostwax_lab.guests import bonding, debian, disk, mariadb, mpi, signed, small, variants
from lostwax_lab.guests.commands import GuestBuildError, run

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Recipe:
    """How one guest is made."""

    build: Callable[[Path, Path], None]
    # The files and folders that decide what the image holds.
    inputs: tuple[Path, ...]
    # The first is the one that `ensure` returns.
    formats: tuple[str, ...]

    def digest(self) -> str:
        """Hash the inputs' names and contents."""
        digest = hashlib.sha256()
        for top in self.inputs:
            for path in filter(Path.is_file, [top, *sorted(top.rglob("*"))]):
                digest.update(bytes(path.relative_to(top.parent)))
                digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()


SHARED = (_HERE / "bootstrap.py", _HERE / "disk.py")
_DEBIAN = (*SHARED, _HERE / "debian.py", disk.FILES / "debian")
_SMALL = (*SHARED, *(_HERE / name for name in ("modules.py", "programs.py", "small.py")))
_MPI = (*_SMALL, _HERE / "mpi.py", disk.FILES / "small", mpi.FILES)
_MARIADB = (*_SMALL, _HERE / "mariadb.py", disk.FILES / "small", mariadb.FILES, mariadb.PLUGIN)


def _variant(build: Callable[[Path, Path], None]) -> Recipe:
    files = (disk.FILES / "small", disk.FILES / build.__name__)
    return Recipe(build, (*_SMALL, _HERE / "variants.py", *files), ("raw",))


def _debian_signed(image: Path, work: Path) -> None:
    signed.build(ensure("debian").with_suffix(".raw"), image, work)


def _debian_bonding(image: Path, work: Path) -> None:
    bonding.build(ensure("debian").with_suffix(".raw"), image, work)


def _mpi_bulk(image: Path, work: Path) -> None:
    mpi.build(image, work, variants.BULK_PAYLOAD_BYTES)


RECIPES = {
    "small": Recipe(small.build, (*_SMALL, disk.FILES / "small"), ("raw",)),
    "debian": Recipe(debian.build, _DEBIAN, ("qcow2", "raw")),
    "debian-signed": Recipe(_debian_signed, (*_DEBIAN, _HERE / "signed.py"), ("raw",)),
    "debian-bonding": Recipe(_debian_bonding, (*_DEBIAN, _HERE / "bonding.py"), ("qcow2",)),
    "small-4kn": _variant(variants.small_4kn),
    "bulk": _variant(variants.bulk),
    "toolbox": _variant(variants.toolbox),
    "xen": _variant(variants.xen),
    "memtest": _variant(variants.memtest),
    "probe": _variant(variants.probe),
    "mpi": Recipe(mpi.build, _MPI, ("raw",)),
    "mpi-bulk": Recipe(_mpi_bulk, (*_MPI, _HERE / "variants.py"), ("raw",)),
    "mariadb": Recipe(mariadb.build, _MARIADB, ("raw",)),
}
NAMES = tuple(RECIPES)


def ensure(name: str) -> Path:
    """Return the guest's image, building it first if need be. Processes may race to call this."""
    return cached(name, _recipe(name))


def cached(name: str, recipe: Recipe) -> Path:
    """`ensure`, for what is no guest of the catalog."""
    folder = _folder()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_cached(name, recipe):
            print(f"Building the {name} guest from Debian's packages (once)", file=sys.stderr)
            _build(name, recipe, folder)
    return folder / f"{name}.{recipe.formats[0]}"


def is_built(name: str) -> bool:
    """Tell whether `ensure` would return without building."""
    return is_cached(name, _recipe(name))


def is_cached(name: str, recipe: Recipe) -> bool:
    """Tell whether `cached` would return without building."""
    stamp = _folder() / f"{name}.recipe"
    files = [stamp, *(stamp.with_suffix(f".{kind}") for kind in recipe.formats)]
    return all(file.exists() for file in files) and stamp.read_text() == recipe.digest()


def _build(name: str, recipe: Recipe, folder: Path) -> None:
    digest = recipe.digest()
    stamp = folder / f"{name}.recipe"
    with _scratch(folder / f"{name}.work") as work:
        raw = work / f"{name}.raw"
        recipe.build(raw, work)
        if "qcow2" in recipe.formats:
            run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, raw.with_suffix(".qcow2"))
        stamp.unlink(missing_ok=True)
        for kind in recipe.formats:
            raw.with_suffix(f".{kind}").replace(folder / f"{name}.{kind}")
    stamp.write_text(digest)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """An empty folder for one build. Its name is fixed, so a killed build's gigabytes go too."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise GuestBuildError(f"there is no guest {name!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]


def _folder() -> Path:
    return paths.build_dir() / "guests"
