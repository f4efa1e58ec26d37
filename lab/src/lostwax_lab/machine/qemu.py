"""Starting the emulator of a node."""

import socket
import subprocess
from contextlib import ExitStack

from lostwax_lab import host
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.rack.network import MANAGEMENT, TENANT

DISK = "disk"
CDROM = "cdrom"

CONSOLE = "console"
COMMANDS = "commands"
EVENTS = "events"


def _disk(spec: NodeSpec) -> list[tuple[str, str]]:
    drive = ("-drive", f"if=none,id=root,format=raw,file={spec.disk.name}")
    disk = f"id={DISK},drive=root,serial={spec.disk_serial}"
    if spec.hardware.controller == "ahci":
        return [drive, ("-device", f"ide-hd,bus=ide.0,{disk}")]
    return [
        drive,
        ("-device", f"{spec.hardware.controller},id=hba,addr=5"),
        ("-device", f"scsi-hd,bus=hba.0,{disk}"),
    ]


def _nics(spec: NodeSpec) -> list[tuple[str, str]]:
    options = []
    for switch, model, address in (
        (MANAGEMENT, spec.hardware.nic, 3),
        (TENANT, "virtio-net-pci", 4),
    ):
        cable = f"tap,id={switch.name},ifname={switch.port(spec.slot)},script=no,downscript=no"
        nic = f"{model},netdev={switch.name},mac={switch.mac(spec.slot)},addr={address},romfile="
        options += [("-netdev", cable), ("-device", nic)]
    return options


def _virtual_cd(spec: NodeSpec) -> list[tuple[str, str]]:
    """Like a real BMC's it hangs on USB, and not on the disk's controller."""
    if spec.hardware.controller != "ahci":
        # On such a node OVMF often leaves a USB drive out of its boot options.
        return [("-device", f"ide-cd,id={CDROM},bus=ide.1")]
    return [
        ("-device", "qemu-xhci,id=usb,addr=2,p2=1,p3=1"),
        ("-device", "usb-bot,id=media,bus=usb.0"),
        ("-device", f"scsi-cd,id={CDROM},bus=media.0"),
    ]


def arguments(spec: NodeSpec, listeners: dict[str, int]) -> list[str]:
    """Files go by their bare names, so that a comma in the folder's path is not an option."""
    hardware = spec.hardware

    def chardev(name: str) -> str:
        return f"socket,id={name},fd={listeners[name]},server=on,wait=off"

    options = [
        ("-name", spec.name),
        ("-uuid", spec.uuid),
        ("-machine", "q35"),
        ("-accel", "tcg,thread=multi"),
        ("-cpu", hardware.cpu_model),
        ("-smp", str(hardware.cpus)),
        ("-m", str(hardware.memory_mib)),
        ("-display", "none"),
        ("-drive", f"if=pflash,format=raw,readonly=on,file={host.FIRMWARE_CODE}"),
        ("-drive", f"if=pflash,format=raw,file={spec.firmware_vars.name}"),
        *_disk(spec),
        *_nics(spec),
        *_virtual_cd(spec),
        ("-chardev", f"{chardev(CONSOLE)},logfile={spec.console_log.name},logappend=on"),
        ("-serial", f"chardev:{CONSOLE}"),
        ("-chardev", chardev(COMMANDS)),
        ("-mon", f"{COMMANDS},mode=control"),
        ("-chardev", chardev(EVENTS)),
        ("-mon", f"{EVENTS},mode=control"),
    ]
    return ["-nodefaults", "-no-user-config", "-S", *(word for pair in options for word in pair)]


def start(spec: NodeSpec) -> subprocess.Popen[bytes]:
    """Start the emulator with its CPUs stopped. Its sockets take connections at once."""
    with ExitStack() as stack:
        listeners = {}
        for name in (CONSOLE, COMMANDS, EVENTS):
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(spec.socket(name))
            listener.listen()
            listeners[name] = listener.fileno()
        log = stack.enter_context(spec.emulator_log.open("ab"))
        return subprocess.Popen(
            [host.program("qemu-system-x86_64"), *arguments(spec, listeners)],
            cwd=spec.folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=list(listeners.values()),
        )
