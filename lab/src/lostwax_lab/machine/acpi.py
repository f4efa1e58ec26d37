"""The ACPI tables of a Bochs node (ACPI 6.5, 5.2), in the form in which QEMU gives them to OVMF."""

import struct

TABLES = "etc/acpi/tables"
LOADER = "etc/table-loader"

_OEM = (b"LSTWAX", b"BOCHS   ", 1, b"LWAX", 1)
_POWER_PORTS = 0xB000
"""Where OVMF puts the PIIX4's."""
_SCI, _SCI_LINE = 9, 16
_LEVEL_ACTIVE_HIGH = 0x0D
_LOCAL_APIC, _IO_APIC, _HPET = 0xFEE0_0000, 0xFEC0_0000, 0xFED0_0000


def _table(signature: bytes, revision: int, body: bytes) -> bytes:
    header = struct.Struct("<4sIBB6s8sI4sI")
    fields = (signature, header.size + len(body), revision)
    checksum = -sum(header.pack(*fields, 0, *_OEM) + body) % 256
    return header.pack(*fields, checksum, *_OEM) + body


def _fadt() -> bytes:
    """The firmware fills in the addresses of the FACS and the DSDT."""
    commands = struct.pack("<8x2xHIBB2x", _SCI, 0xB2, 0xF1, 0xF0)
    blocks = struct.pack("<I4xI4x4xI8x", _POWER_PORTS, _POWER_PORTS + 4, _POWER_PORTS + 8)
    lengths = bytes([4, 2, 0, 4, 0, 0, 0, 0])
    no_deep_sleep = struct.pack("<HH8x", 0xFFF, 0xFFF)
    century, has_keyboard = 0x32, 1 << 1
    wbinvd, halt, no_sleep_button, has_reset = 1 << 0, 1 << 2, 1 << 5, 1 << 10
    flags = struct.pack("<BHxI", century, has_keyboard, wbinvd | halt | no_sleep_button | has_reset)
    reset = struct.pack("<BB2xQB3x", 1, 8, 0xCF9, 0x06)
    body = commands + blocks + lengths + no_deep_sleep + flags + reset
    return _table(b"FACP", 3, body.ljust(208, b"\0"))


def _madt(cpus: int) -> bytes:
    entries = [
        *(struct.pack("<BBBBI", 0, 8, cpu, cpu, 1) for cpu in range(cpus)),
        struct.pack("<BBBxII", 1, 12, cpus, _IO_APIC, 0),
        struct.pack("<BBxBIH", 2, 10, 0, 2, 0),
        struct.pack("<BBxBIH", 2, 10, _SCI, _SCI_LINE, _LEVEL_ACTIVE_HIGH),
        struct.pack("<BBBHB", 4, 6, 0xFF, 0, 1),
    ]
    return _table(b"APIC", 3, struct.pack("<II", _LOCAL_APIC, 1) + b"".join(entries))


def files(dsdt: bytes, cpus: int, hpet: bool) -> dict[str, bytes]:
    """By their names in fw_cfg. OVMF installs each table that the loader makes a pointer to."""
    facs = struct.pack("<4sI56x", b"FACS", 64)
    timer = _table(b"HPET", 1, struct.pack("<I4xQ4x", 0x8086_A201, _HPET))
    tables = [facs, dsdt, _fadt(), _madt(cpus), *([timer] if hpet else [])]
    name, pointers, offset = TABLES.encode(), b"", 8 * len(tables)
    commands = [struct.pack("<I56sIB", 1, name, 64, 1)]
    for table in tables:
        commands.append(struct.pack("<I56s56sIB", 2, name, name, len(pointers), 8))
        pointers += struct.pack("<Q", offset)
        offset += len(table)
    loader = b"".join(command.ljust(128, b"\0") for command in commands)
    return {TABLES: pointers + b"".join(tables), LOADER: loader}
