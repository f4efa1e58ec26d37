"""The files of ironic-python-agent, and the driver_info by which a node boots them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lostwax_lab.guests import catalog, ramdisk

MEMORY_MIB = 2048
"""The least with which a node can unpack the ramdisk, which may take up half of its memory."""

_MODES = ("deploy", "rescue")
BOOT_FIELDS = {f"{mode}_{kind}" for mode in _MODES for kind in ("kernel", "ramdisk", "iso")}

_RECIPE = catalog.Recipe(
    ramdisk.build, (*catalog.SHARED, Path(ramdisk.__file__), ramdisk.FILES), ramdisk.FORMATS
)


@dataclass(frozen=True)
class Agent:
    ramdisk: Path
    kernel: Path
    bootloader: Path
    """The EFI system partition of the ISOs that Ironic makes from the other two."""
    iso: Path
    """All three, ready made."""

    def driver_info(self, publish: Callable[[Path, str], str], iso: bool = False) -> dict[str, str]:
        """For deploying, cleaning, inspecting and rescuing. `publish` gives a file a URL."""
        files = {"iso": self.iso} if iso else {"kernel": self.kernel, "ramdisk": self.ramdisk}
        return {
            "bootloader": publish(self.bootloader, self.bootloader.name),
            "kernel_append_params": f"%default% {ramdisk.CONSOLE}",
            **{
                f"{mode}_{kind}": publish(file, file.name)
                for mode in _MODES
                for kind, file in files.items()
            },
        }


def agent() -> Agent:
    """Build the agent if need be. That needs a network, so call this before joining a lab's."""
    first = catalog.cached("agent", _RECIPE)
    return Agent(*(first.with_suffix(f".{kind}") for kind in ramdisk.FORMATS))
