"""A blocking client of the QEMU Machine Protocol."""

import json
import socket
from collections.abc import Iterator
from typing import Any, Self

from lostwax_lab.errors import LabError, NotRunningError

_REPLY_TIMEOUT = 120


class Monitor:
    """One connection. QEMU serves one at a time on a socket, so keep it short."""

    def __init__(self, address: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile("rb")
        try:
            self._socket.connect(address)
            self._socket.settimeout(_REPLY_TIMEOUT)
            self.execute("qmp_capabilities")
        except (OSError, NotRunningError) as error:
            self.close()
            raise NotRunningError("The node is powered off.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def _messages(self) -> Iterator[dict[str, Any]]:
        try:
            while line := self._replies.readline():
                yield json.loads(line)
        except ConnectionError:
            return

    def execute(self, command: str, arguments: dict[str, object] | None = None) -> Any:
        request = {"execute": command, "arguments": arguments or {}}
        try:
            self._socket.sendall(json.dumps(request).encode())
        except ConnectionError as error:
            raise NotRunningError("The node is powered off.") from error
        for message in self._messages():
            if "return" in message:
                return message["return"]
            if "error" in message:
                raise LabError(f"The emulator refused {command}: {message['error']['desc']}")
        raise NotRunningError("The node is powered off.")

    def wait_for(self, event: str) -> None:
        if not any(message.get("event") == event for message in self._messages()):
            raise NotRunningError("The node is powered off.")

    def events(self) -> Iterator[str]:
        """The names of events, until the emulator ends."""
        self._socket.settimeout(None)
        return (message["event"] for message in self._messages() if "event" in message)
