"""A WebSocket as a plain socket, which `select` can watch."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection


@contextmanager
def as_socket(connection: ClientConnection) -> Iterator[socket.socket]:
    """It reads as ended once the other side has hung up. Leaving closes the connection."""
    ours, theirs = socket.socketpair()

    def inward() -> None:
        with suppress(ConnectionClosed, OSError):
            for message in connection:
                ours.sendall(cast("bytes", message))
        ours.shutdown(socket.SHUT_WR)

    def outward() -> None:
        with suppress(ConnectionClosed, OSError):
            while typed := ours.recv(4096):
                connection.send(typed)

    threads = [threading.Thread(target=pump) for pump in (inward, outward)]
    for thread in threads:
        thread.start()
    try:
        yield theirs
    finally:
        theirs.close()
        connection.close()
        for thread in threads:
            thread.join()
        ours.close()
