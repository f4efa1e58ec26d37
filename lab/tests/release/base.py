"""Stock Debian, with what a base server needs to run VMs."""

from functools import partial
from pathlib import Path

from lostwax_lab.guests import catalog, debian
from lostwax_lab.image import Image

PACKAGES = ("curl", "openssl", "ovmf", "qemu-system-x86")


def image():
    inputs = (*catalog.RECIPES["debian"].inputs, Path(__file__))
    recipe = catalog.Recipe(partial(debian.build, more=PACKAGES), inputs, ("raw",))
    return Image.read(catalog.cached("debian-base", recipe), "debian")
