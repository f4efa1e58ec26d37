"""The boot option that sends the firmware to the management NIC. UEFI 2.10, sections 3.1 and 10.3.

QEMU's boot order can name a NIC, but neither a protocol nor a URI. So the option is written into
the firmware's variables, as a server's BMC does it.
"""

import struct
from enum import Enum

from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.machine.variables import Name, Variable, Variables
from lostwax_lab.network import MANAGEMENT

PCI_SLOT = 3
ROMS = {
    "e1000": "efi-e1000.rom",
    "e1000e": "efi-e1000e.rom",
    "rtl8139": "efi-rtl8139.rom",
    "virtio-net": "",
}
"""The option ROM with each NIC's UEFI driver. OVMF has its own for virtio."""

_NUMBER = 0x4C57
_OPTION = Name(f"Boot{_NUMBER:04X}")
_ORDER = Name("BootOrder")
_ACTIVE = 1
_PCI_ROOT_BRIDGE = 0x0A0341D0
_ETHERNET = 1
_IPV4_BY_DHCP = bytes(23)


class _Node(Enum):
    """A device path node's type and subtype."""

    PCI = (1, 1)
    ACPI = (2, 1)
    MAC = (3, 11)
    IPV4 = (3, 12)
    URI = (3, 24)
    END = (0x7F, 0xFF)

    def holding(self, body: bytes) -> bytes:
        return struct.pack("<BBH", *self.value, 4 + len(body)) + body


def _option(spec: NodeSpec, uri: str | None) -> bytes:
    mac = bytes.fromhex(MANAGEMENT.mac(spec.slot).replace(":", ""))
    nodes = [
        _Node.ACPI.holding(struct.pack("<II", _PCI_ROOT_BRIDGE, 0)),
        _Node.PCI.holding(bytes([0, PCI_SLOT])),
        _Node.MAC.holding(struct.pack("<32sB", mac, _ETHERNET)),
        _Node.IPV4.holding(_IPV4_BY_DHCP),
        *([] if uri is None else [_Node.URI.holding(uri.encode())]),
        _Node.END.holding(b""),
    ]
    path = b"".join(nodes)
    title = f"BMC {'PXE' if uri is None else 'HTTP'} boot\0".encode("utf-16-le")
    return struct.pack("<IH", _ACTIVE, len(path)) + title + path


def put_first(store: Variables, spec: NodeSpec, uri: str | None) -> None:
    """PXE without a URI, and HTTP boot with one. An empty one is left to DHCP.

    It counts only while QEMU's boot order is empty: otherwise OVMF deletes it.
    """
    before = store.get(_ORDER, Variable(b"")).data
    others = [number for (number,) in struct.iter_unpack("<H", before) if number != _NUMBER]
    store[_OPTION] = Variable(_option(spec, uri))
    store[_ORDER] = Variable(struct.pack(f"<{1 + len(others)}H", _NUMBER, *others))
