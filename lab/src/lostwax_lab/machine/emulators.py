"""Choosing a node's emulator."""

from lostwax_lab.errors import LabError
from lostwax_lab.machine import bochs, qemu
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import NodeSpec

Emulator = qemu.Emulator | bochs.Emulator


def check(hardware: Hardware) -> None:
    """Refuse hardware that it cannot provide."""
    if hardware.is_bochs:
        bochs.check(hardware)
    elif hardware.x2apic:
        raise LabError("Only a Bochs node can start in x2APIC mode.")
    else:
        qemu.check(hardware)


def start(spec: NodeSpec) -> Emulator:
    return bochs.Emulator(spec) if spec.hardware.is_bochs else qemu.Emulator(spec)
