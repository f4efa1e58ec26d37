"""Starting the emulator of a node."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from lostwax_lab import host
from lostwax_lab.errors import HostError, LabError
from lostwax_lab.machine import board, erratum, network_boot, storage, volatile_disk
from lostwax_lab.machine.hardware import TENANT_NICS, Hardware
from lostwax_lab.machine.spec import NodeSpec

CONSOLE = "console"
COMMANDS = "commands"
EVENTS = "events"
DMA_ENGINE_SLOT = 0x11

_PROGRAM = "qemu-system-x86_64"
_DMA_ENGINE = f"edu,addr={DMA_ENGINE_SLOT:#x},dma_mask=0xffffffff"
_NIC_MODELS = {
    "virtio-net": "virtio-net-pci,rx_queue_size=1024",
    # One that the firmware can drive, and Lostwax cannot.
    "virtio-net-legacy": "virtio-net-pci,disable-modern=on",
}


def check(hardware: Hardware) -> None:
    """Refuse hardware that this machine's emulator cannot provide."""
    storage.check(hardware)
    board.check(hardware)
    if hardware.network_boot and hardware.nic not in network_boot.ROMS:
        raise LabError(
            f"Only these NICs can boot from the network: {', '.join(network_boot.ROMS)}."
        )
    if hardware.tenant_nic not in TENANT_NICS:
        raise LabError(f"The tenant NIC must be one of: {', '.join(TENANT_NICS)}.")
    model = _NIC_MODELS.get(hardware.nic, hardware.nic).partition(",")[0]
    if f'"{model}"' not in host.run(_PROGRAM, "-device", "help"):
        version = host.run(_PROGRAM, "--version").partition(" (")[0].splitlines()[0]
        raise HostError(
            f"{version} has no {hardware.nic} NIC. Put a later {_PROGRAM} on the PATH "
            "(igb came with 8.0), or choose another NIC."
        )


def _nics(spec: NodeSpec) -> list[tuple[str, str]]:
    options = []
    tenant = spec.hardware.tenant_nic.replace("virtio-net", "virtio-net-pci")
    places = (
        (
            "management",
            _NIC_MODELS.get(spec.hardware.nic, spec.hardware.nic),
            str(network_boot.PCI_SLOT),
        ),
        ("tenant", tenant, "4"),
        ("tenant-b", tenant, "0x0f"),
    )
    for nic, (name, model, address) in zip(spec.nics, places, strict=False):
        cable = f"tap,id={name},ifname={nic.port},script=no,downscript=no"
        device = f"{model},netdev={name},mac={spec.mac(nic)},addr={address},romfile="
        if name == "management" and spec.hardware.network_boot:
            device += network_boot.ROMS[spec.hardware.nic]
        options += [("-netdev", cable), ("-device", device)]
    return options


def arguments(spec: NodeSpec, listeners: dict[str, int], disk_server: int | None) -> list[str]:
    """Files go by their bare names, so that a comma in the folder's path is not an option."""
    hardware = spec.hardware

    def chardev(name: str) -> str:
        return f"socket,id={name},fd={listeners[name]},server=on,wait=off"

    options = [
        ("-name", spec.name),
        ("-uuid", spec.uuid),
        ("-accel", "tcg,thread=multi"),
        ("-display", "none"),
        *board.options(spec),
        # An IOMMU serves only the devices that come after it.
        *([("-device", f"{hardware.iommu}-iommu")] if hardware.iommu else []),
        *storage.options(spec, disk_server),
        *_nics(spec),
        *([("-device", "bochs-display,addr=0x10,romfile=")] if hardware.display else []),
        *([("-device", _DMA_ENGINE)] if hardware.dma_engine else []),
        ("-chardev", f"{chardev(CONSOLE)},logfile={spec.console_log.name},logappend=on"),
        ("-serial", f"chardev:{CONSOLE}"),
        ("-chardev", chardev(COMMANDS)),
        ("-mon", f"{COMMANDS},mode=control"),
        ("-chardev", chardev(EVENTS)),
        ("-mon", f"{EVENTS},mode=control"),
    ]
    held = ("-incoming", "defer") if spec.incoming_mark.exists() else ("-S",)
    return ["-nodefaults", "-no-user-config", *held, *(word for pair in options for word in pair)]


class Emulator:
    """QEMU, and the server of a faulty disk. When either ends, so does the other."""

    def __init__(self, spec: NodeSpec) -> None:
        """Start it with its CPUs stopped. Its sockets take connections at once."""
        self._disk_server: subprocess.Popen[bytes] | None = None
        # nbdkit quits when the thread that started it ends, so that thread also waits for it.
        keeper = ThreadPoolExecutor(max_workers=1)
        with ExitStack() as stack:
            listeners = {}
            for name in (CONSOLE, COMMANDS, EVENTS):
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(spec.socket(name))
                listener.listen()
                listeners[name] = listener.fileno()
            log = stack.enter_context(spec.emulator_log.open("ab"))
            cable = None
            if spec.hardware.faulty_disk:
                ours, theirs = map(stack.enter_context, socket.socketpair())
                cable, served = ours.fileno(), theirs.fileno()
                serve = ("--single", "python", volatile_disk.__file__, f"file={spec.disk}")
                command = [host.program("nbdkit"), *serve]
                self._disk_server = keeper.submit(
                    lambda: subprocess.Popen(command, stdin=served, stdout=served, stderr=log)
                ).result()
            self._qemu = subprocess.Popen(
                [host.program(_PROGRAM), *arguments(spec, listeners, cable)],
                cwd=spec.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[*listeners.values(), *([] if cable is None else [cable])],
            )
        if self._disk_server:
            keeper.submit(self._end_with, self._disk_server)
        keeper.shutdown(wait=False)

    def mend(self) -> None:
        """Call it once the emulator has answered, and before its CPUs run."""
        erratum.mend(self._qemu.pid)

    def _end_with(self, server: subprocess.Popen[bytes]) -> None:
        server.wait()
        self._qemu.kill()

    @property
    def _processes(self) -> list[subprocess.Popen[bytes]]:
        return [self._qemu, *filter(None, [self._disk_server])]

    @property
    def running(self) -> bool:
        return any(process.poll() is None for process in self._processes)

    def kill(self) -> None:
        """Returns once the disk holds what it will hold at the next power-on."""
        self._qemu.kill()
        for process in self._processes:
            process.wait()
