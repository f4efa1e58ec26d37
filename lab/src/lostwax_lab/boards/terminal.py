"""A WebSocket as a plain socket, which `select` can watch."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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

    with ours, ThreadPoolExecutor() as pumps, connection, theirs:
        pumps.submit(inward)
        pumps.submit(outward)
        yield theirs
