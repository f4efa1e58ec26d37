"""A serial console, for an emulator that can only connect its port to a TCP server."""

import select
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from lostwax_lab.network import LOOPBACK


class SerialLine:
    """Appends all that the node prints to a log, and lets one user at a time attach to it."""

    def __init__(self, log: Path, user_address: str) -> None:
        self._for_node = socket.create_server((LOOPBACK, 0))
        self._for_user = socket.socket(socket.AF_UNIX)
        self._for_user.bind(user_address)
        self._for_user.listen()
        self.port: int = self._for_node.getsockname()[1]
        self._thread = threading.Thread(target=self._serve, args=[log], daemon=True)
        self._thread.start()

    def _serve(self, log: Path) -> None:
        with self._for_node, self._for_user, suppress(OSError):
            node, _ = self._for_node.accept()
            with node, log.open("ab", buffering=0) as file:
                self._relay(node, file)

    def _relay(self, node: socket.socket, log: BinaryIO) -> None:
        """A user who does not keep up, or types faster than the port takes it, loses the rest."""
        user = None
        with ExitStack() as attached:
            while True:
                ready, _, _ = select.select([node, user or self._for_user], [], [])
                if node in ready:
                    if not (printed := node.recv(4096)):
                        return
                    log.write(printed)
                    _offer(user, printed)
                elif not user:
                    user = attached.enter_context(self._for_user.accept()[0])
                elif typed := _receive(user):
                    _offer(node, typed)
                else:
                    user = None
                    attached.close()

    def close(self) -> None:
        """Call it once the emulator has ended. Returns with the log whole and the address free."""
        with suppress(OSError):
            self._for_node.shutdown(socket.SHUT_RDWR)
        self._thread.join()


def _offer(peer: socket.socket | None, data: bytes) -> None:
    if peer:
        with suppress(OSError):
            peer.send(data, socket.MSG_DONTWAIT)


def _receive(peer: socket.socket) -> bytes:
    try:
        return peer.recv(4096)
    except ConnectionError:
        return b""
