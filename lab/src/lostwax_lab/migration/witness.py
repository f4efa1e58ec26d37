"""Who answers for an address on the tenant network, and when: seen at the switch's ports.

It asks by broadcast ARP, which reaches every copy of an instance, and by ping, which goes only
where the switch believes the instance to be. The times are the kernel's, so a busy host that
runs this thread late changes none.
"""

import itertools
import select
import socket
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address
from typing import NamedTuple, Self

from lostwax_lab import wait
from lostwax_lab.network import TENANT
from lostwax_lab.node import Node

# From Linux's if_ether.h and socket.h.
_ETH_P_ALL = 3
_ETH_P_ARP = 0x0806
_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")

_HEADERS_BYTES = 64
_ARP_REQUEST = bytes.fromhex("0001 0800 06 04 0001")
_ARP_REPLY = struct.Struct("!12xH6xH6x4s")
"""The EtherType, the operation and the sender's address."""
_ECHO_REPLY = struct.Struct("!12xH9xB2x4s4xB")
"""The EtherType, the IP protocol, the source and the ICMP type."""
_ECHO_REQUEST = bytes.fromhex("0800 f7ff 0000 0000")
_PATIENCE = 120


class Answer(NamedTuple):
    at: float
    node: str


class Witness:
    """Asks for the length of a `with` block, at which end the nodes must still be racked."""

    def __init__(
        self, address: IPv4Address, nodes: Iterable[Node], ping: bool = False, period: float = 0.05
    ) -> None:
        self._address, self._nodes, self._ping, self._period = address, nodes, ping, period
        self._answers: list[Answer] = []
        self._ports: dict[socket.socket, str] = {}
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            for node in self._nodes:
                port = undo.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
                port.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
                port.bind((TENANT.port(node.spec.slot), _ETH_P_ALL))
                self._ports[port] = node.name
            self._asker = undo.enter_context(
                socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
                if self._ping
                else socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
            )
            self._asker.setblocking(False)
            thread = threading.Thread(target=self._run, daemon=True)
            thread.start()
            undo.callback(thread.join)
            undo.callback(self._stopping.set)
            self.wait_for_answer()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _ask(self) -> None:
        if self._ping:
            self._asker.sendto(_ECHO_REQUEST, (str(self._address), 0))
            return
        sender = bytes.fromhex(TENANT.rack_mac.replace(":", "")) + TENANT.rack_address.packed
        request = _ARP_REQUEST + sender + bytes(6) + self._address.packed
        self._asker.sendto(request, (TENANT.name, _ETH_P_ARP, 0, 0, b"\xff" * 6))

    def _is_answer(self, frame: bytes) -> bool:
        frame, address = frame.ljust(_HEADERS_BYTES), self._address.packed
        if self._ping:
            return _ECHO_REPLY.unpack_from(frame) == (0x0800, socket.IPPROTO_ICMP, address, 0)
        return _ARP_REPLY.unpack_from(frame) == (_ETH_P_ARP, 2, address)

    def _hear(self, port: socket.socket) -> None:
        frame, extras, _, origin = port.recvmsg(_HEADERS_BYTES, socket.CMSG_SPACE(_TIMESPEC.size))
        if origin[2] != socket.PACKET_OUTGOING and self._is_answer(frame):
            seconds, nanoseconds = _TIMESPEC.unpack(extras[0][2])
            self._answers.append(Answer(seconds + nanoseconds / 1e9, self._ports[port]))

    def _run(self) -> None:
        while not self._stopping.is_set():
            # Questions pile up in the port of a node that is paused or off.
            with suppress(OSError):
                self._ask()
            due = time.monotonic() + self._period
            while (left := due - time.monotonic()) > 0:
                for port in select.select(self._ports, [], [], left)[0]:
                    self._hear(port)

    def wait_for_answer(self) -> None:
        """For one that is given after this call began."""
        began = time.time()
        what = f"{self._address} to answer"
        wait.until(lambda: self._latest() > began, what, _PATIENCE, self._period)

    def _latest(self) -> float:
        return self._answers[-1].at if self._answers else 0

    def speakers(self) -> list[str]:
        """The nodes that answered, in turn. Two copies at once would alternate in it."""
        return [node for node, _ in itertools.groupby(a.node for a in sorted(self._answers))]

    def longest_gap(self) -> float:
        """Seconds between two successive answers."""
        return max(b.at - a.at for a, b in itertools.pairwise(sorted(self._answers)))

    def gap_at_move(self) -> float:
        """Seconds from the last answer of the first node to the first of the next."""
        pairs = itertools.pairwise(sorted(self._answers))
        return next(b.at - a.at for a, b in pairs if a.node != b.node)
