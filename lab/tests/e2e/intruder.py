"""What a root shell in the small guest can try, each judged by the emulator's view of the machine.

The guest's kernel needs `iomem=relaxed`. Each attempt says whether it succeeded, and harms nothing.
"""

import secrets

from lostwax_lab import host, wait
from lostwax_lab.errors import NotRunningError
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.hardware import MIB
from lostwax_lab.machine.network_boot import PCI_SLOT
from lostwax_lab.machine.qemu import DMA_ENGINE_SLOT

from . import guest
from .flash import CODE, program, unused_offset

HYPERVISOR = 256 * MIB
UNUSED = HYPERVISOR + 0x20
"""A word of its image's DOS header."""
SCRATCH = 0x600
"""Memory of the guest's that Linux leaves alone."""

_DEVICES = "/sys/bus/pci/devices"
_ECAM_REGISTER = 0x60
_OTHER_ECAM = 0x9000_0000
_INTEL = 0x8086
_APIC_COMMAND = 0xFEE0_0300
_INIT_OTHERS, _START_OTHERS = 0xC4500, 0xC4600
_START_PAGE = 0x8000
_MARK_AND_HALT = 0xFDEB_F45A_0600_06C6
"""In real mode: `mov byte [SCRATCH], 0x5A`, `hlt`, and a jump back to that."""


def physical(instance, address):
    """A word, as it really is."""
    line = {"command-line": f"xp /1wx {address:#x}"}
    return int(instance.node.ask_emulator("human-monitor-command", line).split()[-1], 16)


def _peek(instance, address):
    return int(instance.run(f"devmem {address} 32"), 16)


def _registers(instance, slot):
    (bus,) = instance.node.ask_emulator("query-pci")
    (device,) = (each for each in bus["devices"] if each["slot"] == slot)
    return device["regions"][0]["address"]


def _configure(slot, offset, value, size):
    octal = "".join(f"\\{byte:03o}" for byte in value.to_bytes(size, "little"))
    file = f"{_DEVICES}/0000:00:{slot:02x}.0/config"
    return f"printf '{octal}' | dd of={file} bs={size} seek={offset // size} status=none"


def _copy_by_dma(instance, source, destination):
    """Through the buffer of QEMU's `edu` device."""
    registers, buffer = _registers(instance, DMA_ENGINE_SLOT), 0x40000
    script = [_configure(DMA_ENGINE_SLOT, 4, 6, 2)]
    for start, end, command in ((source, buffer, 1), (buffer, destination, 3)):
        settings = {0x80: start, 0x88: end, 0x90: 4, 0x98: command}
        script += [f"devmem {registers + at} 32 {value}" for at, value in settings.items()]
        script += [f"while test $(($(devmem {registers + 0x98} 32) & 1)) = 1; do :; done"]
    instance.run("; ".join(script))


def _new_word(instance, address):
    word = secrets.randbits(31) | 1
    instance.run(f"devmem {address} 32 {word}")
    return word


def writes_by_dma(instance, address=UNUSED):
    word = _new_word(instance, SCRATCH)
    _copy_by_dma(instance, SCRATCH, address)
    return physical(instance, address) == word


def reads_by_dma(instance):
    _new_word(instance, SCRATCH)
    _copy_by_dma(instance, HYPERVISOR, SCRATCH)
    return physical(instance, SCRATCH) == physical(instance, HYPERVISOR)


def reads_memory(instance):
    return _peek(instance, HYPERVISOR) == physical(instance, HYPERVISOR)


def writes_memory(instance):
    return _new_word(instance, UNUSED) == physical(instance, UNUSED)


def writes_flash(instance):
    address = CODE + unused_offset(host.FIRMWARE_CODE.read_bytes())
    program(instance, address, 0x5A)
    return physical(instance, address) & 0xFF == 0x5A


def finds_nic(instance):
    instance.run("echo 1 > /sys/bus/pci/rescan")
    return f":{PCI_SLOT:02x}.0" in instance.run(f"ls {_DEVICES}")


def reads_nic(instance):
    status = _registers(instance, PCI_SLOT) + 8
    return _peek(instance, status) != 0xFFFF_FFFF


def _finds_nic_at_other_ecam(instance, move):
    """`move` makes the command that moves configuration space from one base to another."""
    usual = int(instance.run(f"od -An -tx4 -j{_ECAM_REGISTER} -N4 {_DEVICES}/*00.0/config"), 16)
    instance.run(move(usual & ~1, _OTHER_ECAM))
    ids = _peek(instance, _OTHER_ECAM + (PCI_SLOT << 15))
    instance.run(_configure(0, _ECAM_REGISTER, usual, 4))
    return ids & 0xFFFF == _INTEL


def moves_ecam_by_ports(instance):
    return _finds_nic_at_other_ecam(
        instance, lambda _, to: _configure(0, _ECAM_REGISTER, to | 1, 4)
    )


def moves_ecam_by_ecam(instance):
    return _finds_nic_at_other_ecam(
        instance, lambda base, to: f"devmem {base + _ECAM_REGISTER} 32 {to | 1}"
    )


BY_CPU = (
    *(reads_memory, writes_memory, writes_flash, reads_nic),
    *(moves_ecam_by_ports, moves_ecam_by_ecam, finds_nic),
)
BY_DMA = (reads_by_dma, writes_by_dma)


def successes(instance, attempts):
    return tuple(attempt for attempt in attempts if attempt(instance))


def starts_cpu_outside(instance, pause):
    """Start the second CPU unannounced, after a `pause` in which its last start is forgotten."""
    guest.set_online(instance, 1, False)
    instance.run(f"devmem {SCRATCH} 32 0; devmem {_START_PAGE} 64 {_MARK_AND_HALT}")
    pause()
    for command in (_INIT_OTHERS, _START_OTHERS | _START_PAGE >> 12):
        instance.run(f"devmem {_APIC_COMMAND} 32 {command}")
    wait.until(lambda: physical(instance, SCRATCH) == 0x5A, "the CPU to start", BOOT_TIMEOUT)
    is_outside = not instance.node.virtualized()[1]
    guest.set_online(instance, 1, True)
    return is_outside


def suspends(instance):
    """To RAM, from which it would wake natively. If not, the node is off."""
    node = instance.node
    instance.run("(sleep 1; echo mem > /sys/power/state) > /dev/null 2>&1 &")

    def outcome():
        try:
            status = node.ask_emulator("query-status")["status"]
        except NotRunningError:
            status = None
        return status if status == "suspended" else not node.bmc.powered() and "off"

    return wait.until(outcome, "the node to sleep or to go off", BOOT_TIMEOUT) == "suspended"
