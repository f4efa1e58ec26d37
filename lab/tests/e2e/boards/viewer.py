"""A person at a slot's consoles."""

import itertools
import re
import struct

from lostwax_lab.boards.terminal import as_socket
from lostwax_lab.instance import BOOT_TIMEOUT
from lostwax_lab.machine.console import LOGIN_PROMPT, plain

# RFC 6143.
_VERSION = b"RFB 003.008\n"
_NO_SECURITY = b"\x01"
_SET_ENCODINGS, _REQUEST_UPDATE = 2, 3
_UPDATE = _RAW = 0


class Terminal:
    """Root's shell on the small guest's serial console."""

    def __init__(self, slot):
        self._slot = slot
        self._numbers = itertools.count()
        slot.console.wait_for(LOGIN_PROMPT, BOOT_TIMEOUT)
        self._type("root", r"root # ")

    def _type(self, line, awaited):
        """On a connection of its own, so that the daemon may restart between two lines."""
        with self._slot.bmc.serial_console() as console:
            console.send(f"{line}\r".encode())
            seen = b""
            while not (found := re.search(awaited, plain(seen), re.DOTALL)):
                seen += console.recv(BOOT_TIMEOUT)
        return found

    def run(self, command):
        """Returns what it printed. The number tells this from the scrollback's earlier commands."""
        number = next(self._numbers)
        found = self._type(
            f"echo '<'{number}; {command}; echo {number}'>'$?", rf"<{number}\n(.*){number}>(\d+)\n"
        )
        assert found[2] == "0", found[1]
        return found[1].strip()


def screenshot(slot):
    """The display's width, its height and its pixels, by RFB."""
    with as_socket(slot.bmc.graphical_console()) as line, line.makefile("rb") as stream:
        line.settimeout(BOOT_TIMEOUT)

        def take(layout):
            return struct.unpack(layout, stream.read(struct.calcsize(layout)))

        assert stream.read(len(_VERSION)) == _VERSION
        line.sendall(_VERSION)
        assert _NO_SECURITY in stream.read(*take("B"))
        line.sendall(_NO_SECURITY)
        assert take(">I") == (0,)
        line.sendall(b"\x01")
        width, height, bits, name_bytes = take(">HHB15xI")
        stream.read(name_bytes)
        line.sendall(struct.pack(">BxHi", _SET_ENCODINGS, 1, _RAW))
        line.sendall(struct.pack(">B?4H", _REQUEST_UPDATE, False, 0, 0, width, height))
        kind, rectangles = take(">BxH")
        assert kind == _UPDATE
        pixels = []
        for _ in range(rectangles):
            across, down, encoding = take(">4xHHi")
            assert (encoding, bits) == (_RAW, 32)
            pixels += take(f"{across * down}I")
    return width, height, pixels
