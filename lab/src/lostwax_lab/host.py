"""The programs and files that the lab borrows from this machine."""

import os
import shutil
import subprocess
from pathlib import Path

from lostwax_lab import paths
from lostwax_lab.errors import HostError

FIRMWARE_CODE = Path("/usr/share/OVMF/OVMF_CODE_4M.fd")
FIRMWARE_VARS = Path("/usr/share/OVMF/OVMF_VARS_4M.fd")
SECURE_FIRMWARE_CODE = Path("/usr/share/OVMF/OVMF_CODE_4M.secboot.fd")
SECURE_FIRMWARE_VARS = Path("/usr/share/OVMF/OVMF_VARS_4M.ms.fd")

_PACKAGES = {
    "cp": "coreutils",
    "dnsmasq": "dnsmasq-base",
    "ip": "iproute2",
    "mcopy": "mtools",
    "nbdcopy": "libnbd-bin",
    "nbdkit": "nbdkit nbdkit-plugin-python",
    "nsenter": "util-linux",
    "qemu-img": "qemu-utils",
    "qemu-system-x86_64": "qemu-system-x86",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "tc": "iproute2",
    "unshare": "util-linux",
    "xorriso": "xorriso",
}


def program(name: str, package: str | None = None) -> str:
    """The path of a program. Debian keeps sbin off a user's PATH, so look there too."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if not found:
        package = package or _PACKAGES.get(name, name)
        raise HostError(f"{name} is not installed. Run: sudo apt-get install {package}")
    return found


def run(name: str, *arguments: str | Path) -> str:
    """Run a program to its end, and return what it printed."""
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        words = " ".join(map(str, arguments))
        raise HostError(f"`{name} {words}` failed: {done.stderr.strip()}")
    return done.stdout


def check() -> None:
    """Refuse, before anything starts, a machine on which the lab could not run."""
    for name in _PACKAGES:
        program(name)
    if not FIRMWARE_CODE.exists():
        raise HostError(f"{FIRMWARE_CODE} is missing. Run: sudo apt-get install ovmf")
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise HostError(
            "The nodes' network cables need /dev/net/tun, which this user cannot open. "
            "Give it the usual mode 0666 (in a container, pass the device in), or run as root."
        )
    for output in (paths.hypervisor(), paths.image_service()):
        if not output.exists():
            raise HostError(f"{output} is missing. Run: make build")
