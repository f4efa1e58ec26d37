"""What a slot's back end puts on the rack's switch."""

import socket

from lostwax_lab.instance import BOOT_TIMEOUT

_EVERY_PROTOCOL = 3
"""Linux's ETH_P_ALL."""


class Wiretap(socket.socket):
    """Sees each frame at the slot's port, before the bridge does."""

    def __init__(self, slot):
        super().__init__(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self.bind((slot.spec.port, _EVERY_PROTOCOL))
        self.settimeout(BOOT_TIMEOUT)

    def senders_until(self, content):
        """The source addresses of the slot's frames, up to one that has this in it."""
        senders = set()
        while True:
            frame, (_, _, direction, *_) = self.recvfrom(1 << 16)
            if direction != socket.PACKET_OUTGOING:
                senders.add(frame[6:12].hex(":"))
                if content in frame:
                    return senders
