"""What `make dist` has made, and what git has, as users get them."""

import re
import shutil

import pytest

from lostwax_lab import guests
from lostwax_lab.image import Image

from ..e2e.conftest import own_lab, pytest_terminal_summary, rack, wanted  # noqa: F401
from . import base, earlier
from .tools import CARGO_HOME, GIT_URL, released, run

GUESTS_LIBC_MINOR = 36


def pytest_collection_modifyitems(items):
    """A process enters a lab for good, and installing needs the network."""
    items.sort(key=lambda item: "lab" in item.fixturenames)


@pytest.fixture(scope="session")
def small():
    return Image.read(guests.ensure("small"))


@pytest.fixture(scope="session")
def debs():
    """Those of the hosts. The plug-in for MariaDB is a tenant's."""
    found = released("lostwax-*.deb")
    needs = "".join(run("dpkg-deb", "--field", deb, "Depends", cwd=deb.parent) for deb in found)
    minor = max(map(int, re.findall(r"libc6 \(>= 2\.(\d+)", needs)))
    if minor > GUESTS_LIBC_MINOR:
        pytest.skip(f"NO PACKAGE IS INSTALLED: they need glibc 2.{minor}. Build them on Debian 12")
    return found


@pytest.fixture(scope="session")
def build_in_clone(tmp_path_factory):
    """Builds the hypervisor of HEAD in a new folder, with a new cargo home."""

    def build(name):
        folder = tmp_path_factory.mktemp("clone") / name
        home = folder / f"cargo of {name}"
        home.mkdir(parents=True)
        if (settings := CARGO_HOME / "config.toml").exists():
            shutil.copy(settings, home)
        run("git", "clone", GIT_URL, name, cwd=folder)
        run("scripts/hypervisor", cwd=folder / name, CARGO_HOME=str(home))
        shutil.rmtree(folder / name / "target")
        return folder / name

    return build


@pytest.fixture(scope="session")
def clone(build_in_clone):
    return build_in_clone("lostwax")


@pytest.fixture(scope="session")
def built_base_guest(wanted):  # noqa: F811
    return base.image() if "base_guest" in wanted else None


@pytest.fixture(scope="session")
def base_guest(built_base_guest):
    return built_base_guest


@pytest.fixture(scope="session")
def built_earlier(wanted):  # noqa: F811
    return earlier.hypervisor() if "earlier_hypervisor" in wanted else None


@pytest.fixture(scope="session")
def earlier_hypervisor(built_earlier):
    if not built_earlier:
        pytest.skip(f"NO UPGRADE IS TESTED: git lacks {earlier.COMMIT}. Run: git fetch --unshallow")
    return built_earlier


@pytest.fixture(scope="session")
def lab(request, small, built_base_guest, built_earlier):
    yield from own_lab(request, "release")
