"""A relay in a node's management link, which damages frames and ends a VLAN.

It runs in user space because many kernels lack netem and 802.1Q, and because netem's corruption
never gets past the UDP checksum to the cipher.
"""

import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from lostwax_lab import host
from lostwax_lab.faults.link import Damage, Direction
from lostwax_lab.network import JUMBO_MTU, MANAGEMENT

# From Linux's if_tun.h, if_ether.h, if_packet.h and socket.h.
_TUNSETIFF = 0x400454CA
_IFF_TAP_NO_PI = 0x1002
_ETH_P_ALL = 3
_ETH_P_8021Q = 0x8100
_SOL_PACKET = 263
_PACKET_AUXDATA = 8
_TP_STATUS_VLAN_VALID = 1 << 4
_AUXDATA = struct.Struct("I12xH2x")
"""`tpacket_auxdata`: the status, and the tag that the kernel took off the frame."""

_VLAN_ID = 0xFFF
_ADDRESSES = 12
_LONGEST_FRAME = 1 << 16


@contextmanager
def switch_port(name: str) -> Iterator[int]:
    """A new port on the management switch, as a descriptor that reads and writes its frames."""
    port = os.open("/dev/net/tun", os.O_RDWR)
    try:
        fcntl.ioctl(port, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TAP_NO_PI))
        host.run("ip", "link", "set", name, "mtu", str(JUMBO_MTU), "master", MANAGEMENT.name, "up")
        yield port
    finally:
        os.close(port)


class Relay:
    """While it is entered, the node's frames pass through it, and `port` is on the switch.

    With a `vlan`, the node must tag its frames with that id, and gets tagged ones.
    """

    def __init__(self, slot: int, vlan: int | None = None) -> None:
        self.port = f"relay{slot}"
        self.to_node = Direction("to the node")
        self.from_node = Direction("from the node")
        self._slot = slot
        self._vlan = vlan
        self._undo = ExitStack()

    def damage(self, damage: Damage) -> None:
        self.to_node.damage = self.from_node.damage = damage

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            self._switch = undo.enter_context(switch_port(self.port))
            self._node = undo.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
            self._node.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
            self._node.bind((MANAGEMENT.port(self._slot), _ETH_P_ALL))
            MANAGEMENT.set_forwarding(self._slot, False)
            undo.callback(MANAGEMENT.set_forwarding, self._slot, True)

            stop, stopper = socket.socketpair()
            thread = threading.Thread(target=self._run, args=[stop], daemon=True)
            thread.start()
            undo.callback(thread.join)
            undo.enter_context(stopper)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _run(self, stop: socket.socket) -> None:
        sources = [self._node.fileno(), self._switch, stop.fileno()]
        with stop:
            while stop.fileno() not in (ready := select.select(sources, [], [])[0]):
                # A node that is off or a queue that is full loses the frame, as a wire would.
                with suppress(OSError):
                    if self._node.fileno() in ready:
                        self._pass_from_node()
                    if self._switch in ready:
                        self._pass_to_node()

    def _pass_from_node(self) -> None:
        frame, extras, _, origin = self._node.recvmsg(
            _LONGEST_FRAME, socket.CMSG_SPACE(_AUXDATA.size)
        )
        status, tag = _AUXDATA.unpack(extras[0][2])
        vlan = tag & _VLAN_ID if status & _TP_STATUS_VLAN_VALID else None
        if origin[2] != socket.PACKET_OUTGOING and vlan == self._vlan:
            for passed in self.from_node.carry(frame):
                os.write(self._switch, passed)

    def _pass_to_node(self) -> None:
        tag = struct.pack("!HH", _ETH_P_8021Q, self._vlan) if self._vlan else b""
        for frame in self.to_node.carry(os.read(self._switch, _LONGEST_FRAME)):
            self._node.send(frame[:_ADDRESSES] + tag + frame[_ADDRESSES:])
