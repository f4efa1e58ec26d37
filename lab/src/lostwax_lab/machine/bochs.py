"""Starting Bochs, which has VT-x. With the board in lab/bochs it answers the BMC as QEMU does."""

import os
import socket
import struct
import subprocess
from contextlib import ExitStack
from pathlib import Path

from lostwax_lab import paths
from lostwax_lab.errors import HostError, LabError
from lostwax_lab.machine import acpi, bios, firmware, raid
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.qemu import COMMANDS, CONSOLE, EVENTS
from lostwax_lab.machine.serial import SerialLine
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.network import LOOPBACK

INSTRUCTIONS_A_SECOND = 100_000_000
"""Of each CPU, by the node's own clock."""
MAX_MEMORY_MIB = 2048
MAX_CPUS = 8
"""Bochs runs out of timers soon after."""

_FIXED = {
    "controller": "only IDE",
    "nic": "only an e1000",
    "tenant_nic": "only an e1000",
    "sector_bytes": "only 512-byte sectors",
    "iommu": "no IOMMU",
    "display": "no frame buffer",
    "writable_flash": "no writable flash",
    "dma_engine": "no DMA engine",
    "extra_memory_kib": "memory in whole MiB",
    "disks_before": "one disk",
    "disks_after": "one disk",
    "disk_bytes_per_second": "no limit on its disk",
    "disk_commands_per_second": "no limit on its disk",
    "faulty_disk": "no faulty disk",
    "bonded": "one tenant NIC",
    "secure_boot": "no Secure Boot",
    "network_boot": "no network boot",
}
_MISSING_MSRS = {0x17: 0, 0x8B: 0, 0xCE: 0, 0x179: 0, 0x17A: 0, 0x1A0: 1}
"""With their values. Every Intel CPU has them, and firmware or Linux reads them without asking."""
_FEATURE_CONTROL = {bios.ENABLED: 0b101, bios.DISABLED: 0b001}


def _folder() -> Path:
    return paths.build_dir() / "bochs"


def check(hardware: Hardware) -> None:
    """Refuse hardware that Bochs cannot provide."""
    usual = Hardware.on_bochs()
    for name, what in _FIXED.items():
        if getattr(hardware, name) != getattr(usual, name):
            raise LabError(f"A Bochs node has {what}.")
    if hardware.memory_mib > MAX_MEMORY_MIB or hardware.cpus > MAX_CPUS:
        raise LabError(f"A Bochs node has up to {MAX_CPUS} CPUs and {MAX_MEMORY_MIB} MiB.")
    for output in (_folder() / "bochs", _folder() / "dsdt.aml"):
        if not output.exists():
            raise HostError(f"{output} is missing. Run: make bochs")


def configuration(spec: NodeSpec, serial_port: int) -> str:
    """Files go by their bare names, so that a comma in the folder's path is not an option."""
    hardware = spec.hardware
    nics = [
        f"e1000: card={card}, enabled=1, mac={spec.mac(nic)}, ethmod=null, ethdev={nic.port}"
        for card, nic in enumerate(spec.nics)
    ]
    disks = [
        f"ata0-master: type=disk, path={drive.file.name}, mode=flat, translation=none"
        for drive in raid.attached_drives(spec)
    ]
    lines = [
        "display_library: nogui",
        "plugin_ctrl: parallel=0, speaker=0, biosdev=0",
        f"cpu: model={hardware.cpu_model}, count={hardware.cpus}, ips={INSTRUCTIONS_A_SECOND}",
        # Bochs lacks too many of AMD's, and cannot be given them.
        f"cpu: ignore_bad_msrs={int(hardware.cpu_vendor == 'amd')}, msrs=board/msrs",
        f"memory: guest={hardware.memory_mib}, host={hardware.memory_mib}",
        "clock: sync=none, time0=utc",
        "romimage: file=board/rom, address=0xffc00000",
        "vgaromimage: file=board/vga-rom",
        "vga: extension=none, update_freq=1",
        "pci: enabled=1, chipset=i440fx",
        "usb_uhci: enabled=1, port1=cdrom",
        f"com1: enabled=1, mode=socket-client, dev={LOOPBACK}:{serial_port}",
        *nics,
        *disks,
        "boot: disk",
        # With shadow stacks, it takes the firmware's write to a read-only page for a bug.
        "panic: action=fatal, cpu0=report",
        "info: action=ignore",
        # To Bochs, every exit for a trapped page is one.
        "error: action=ignore",
    ]
    return "".join(f"{line}\n" for line in lines)


def _write_board(spec: NodeSpec, serial_port: int) -> None:
    setup = bios.load(spec)
    dsdt = (_folder() / "dsdt.aml").read_bytes()
    for_firmware = acpi.files(dsdt, spec.hardware.cpus, setup[bios.HPET.name] == bios.ENABLED)
    if spec.hardware.cpu_vendor == "intel":
        control = _FEATURE_CONTROL[setup[bios.SVM.name]]
        for_firmware["etc/msr_feature_control"] = struct.pack("<Q", control)
    files = {
        "bochsrc": configuration(spec, serial_port).encode(),
        "msrs": "".join(f"{n:x} 0 0 {v:x} 0 0 0 0\n" for n, v in _MISSING_MSRS.items()).encode(),
        "rom": spec.firmware_vars.read_bytes() + firmware.code(spec).read_bytes(),
        # Bochs insists on one.
        "vga-rom": bytes(512),
        **{f"files/{name}": content for name, content in for_firmware.items()},
    }
    for name, content in files.items():
        path = spec.board / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


class Emulator:
    def __init__(self, spec: NodeSpec) -> None:
        """Start it with its CPUs stopped. Its sockets take connections at once."""
        self._serial = SerialLine(spec.console_log, spec.socket(CONSOLE))
        try:
            _write_board(spec, self._serial.port)
            self._bochs = self._start(spec)
        except BaseException:
            self._serial.close()
            raise

    @staticmethod
    def _start(spec: NodeSpec) -> subprocess.Popen[bytes]:
        settings = {
            "VARIABLES": spec.firmware_vars.name,
            "MEMORY": spec.initial_memory.name,
            "FIRMWARE_FILES": "board/files",
            "X2APIC": "on" if spec.hardware.x2apic else "",
        }
        with ExitStack() as stack:
            descriptors = []
            for name in (COMMANDS, EVENTS):
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(spec.socket(name))
                listener.listen()
                descriptors.append(listener.fileno())
                settings[name.upper()] = str(listener.fileno())
            log = stack.enter_context(spec.emulator_log.open("ab"))
            return subprocess.Popen(
                [_folder() / "bochs", "-q", "-unlock", "-f", "board/bochsrc"],
                cwd=spec.folder,
                env=os.environ | {f"LAB_{name}": value for name, value in settings.items()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
            )

    def mend(self) -> None:
        """Its errata are mended where it is built."""

    @property
    def running(self) -> bool:
        return self._bochs.poll() is None

    def kill(self) -> None:
        """Its disk has no write cache to lose."""
        self._bochs.kill()
        self._bochs.wait()
        self._serial.close()
