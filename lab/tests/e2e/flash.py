"""Writing to the firmware's flash from a guest's shell."""

from lostwax_lab import host

# The flash ends at 4 GiB, with the variables below the code.
CODE = (1 << 32) - host.FIRMWARE_CODE.stat().st_size
PROGRAM, READ_ARRAY = 0x10, 0xFF
"""Commands of Intel's flash chips."""


def unused_offset(code):
    """In the middle of a blank stretch, where a change does the firmware no harm."""
    return code.index(b"\xff" * 8192) + 4096


def program(guest, address, byte):
    guest.run("; ".join(f"devmem {address} 8 {it}" for it in (PROGRAM, byte, READ_ARRAY)))
