"""The Python environment that OpenStack runs in, apart from the lab's own."""

import shutil
import sys
import sysconfig
from pathlib import Path

from lostwax_lab import paths
from lostwax_lab.openstack import cache

FILES = Path(__file__).parent / "files"

_NAME = "venv"
_LOCK = FILES / "requirements.lock"
_PLUG_INS = ("lostwax_horizon", "lostwax_nova")


def root() -> Path:
    return cache.folder(_NAME)


def program(name: str) -> Path:
    return root() / "bin" / name


def site_packages() -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(root())}))


def recipe() -> str:
    return cache.recipe(_NAME)


def ensure() -> None:
    def make() -> None:
        cache.run(sys.executable, "-m", "venv", root())
        _pip("--requirement", _LOCK)

    # An environment holds absolute paths.
    inputs = (_LOCK, sys.version, sys.base_prefix, str(root()))
    cache.ensure(_NAME, inputs, f"Installing OpenStack into {root()}, which takes minutes", make)


def ensure_plug_ins() -> None:
    """Install Nova's and Horizon's parts of the driver's distribution, as an operator would."""
    source = paths.checkout() / "ironic-driver"
    packages = [source / "src" / package for package in _PLUG_INS]

    def make() -> None:
        # From a copy, since setuptools leaves files where it builds.
        copy = cache.folder("plug-ins")
        shutil.copy(source / "pyproject.toml", copy)
        for package in packages:
            shutil.copytree(package, copy / "src" / package.name)
        _pip("--force-reinstall", "--no-build-isolation", copy)

    inputs: list[str | Path] = [recipe(), source / "pyproject.toml", *packages]
    cache.ensure("plug-ins", inputs, "Installing Lostwax's plug-ins beside OpenStack", make)


def _pip(*arguments: str | Path) -> None:
    cache.run(program("python"), "-m", "pip", "install", "--quiet", "--no-deps", *arguments)
