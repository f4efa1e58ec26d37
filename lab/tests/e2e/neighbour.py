"""Another machine on the management network, and what it can learn of a node's boot media."""

import json
import os
import re
import struct
from contextlib import contextmanager, suppress

from lostwax_lab import network, wait
from lostwax_lab.faults.relay import switch_port
from lostwax_lab.network import MANAGEMENT
from lostwax_lab.rack import pxe

from . import media

MAC = bytes.fromhex(MANAGEMENT.mac(network.MAX_NODES - 1).replace(":", ""))
# From RFC 2131: the ports of an answer, and its operation, hardware type and address length.
DHCP_ANSWER = re.compile(rb"\x00\x43\x00\x44....\x02\x01\x06", re.DOTALL)
_COOKIE = bytes([99, 130, 83, 99])
_DISCOVER, _AS_IPXE, _FOR_A_BOOT_FILE, _END = b"\x35\1\1", b"\xaf\3\x13\1\1", b"\x37\1\x43", b"\xff"


def _discovery():
    options = _COOKIE + _DISCOVER + _AS_IPXE + _FOR_A_BOOT_FILE + _END
    dhcp = struct.pack("!BBBxI20x16s192x", 1, 1, len(MAC), 1, MAC) + options
    udp = struct.pack("!HHH2x", 68, 67, 8 + len(dhcp)) + dhcp
    words = [0x4500, 20 + len(udp), 0, 0, 0x4011, 0, 0, 0, 0xFFFF, 0xFFFF]
    words[5] = -sum(words) % 0xFFFF
    return b"\xff" * 6 + MAC + b"\x08\x00" + struct.pack("!10H", *words) + udp


class Neighbour:
    def __init__(self, port):
        os.set_blocking(port, False)
        self._port = port
        self._frames = []

    def heard(self):
        """Every frame that the switch has sent its way."""
        with suppress(BlockingIOError):
            while True:
                self._frames.append(os.read(self._port, network.JUMBO_MTU))
        return self._frames

    def ask_dhcp(self):
        """The answer that iPXE would get here."""

        def answer():
            os.write(self._port, _discovery())
            answers = (frame for frame in self.heard() if DHCP_ANSWER.search(frame))
            return next((frame for frame in answers if frame.startswith(MAC)), None)

        return wait.until(answer, "an answer from DHCP", timeout=60, interval=1)


@contextmanager
def plugged_in():
    with switch_port("neighbour") as port:
        yield Neighbour(port)


def _served(state):
    """By HTTP and TFTP. The links are the images that tests have published."""
    paths = [*state.http_root.rglob("*"), *(state.run / pxe.TFTP_ROOT).rglob("*")]
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def assert_key_is_secret(instance, neighbour):
    """It is served under one unguessable name, which nothing that others can read gives away."""
    node, state, key = instance.node, instance.node.lab.state, media.key(instance)
    [holder] = [path for path in _served(state) if key in path.read_bytes()]
    token = re.fullmatch(rf"{node.spec.uuid}-([0-9a-f]{{32}})", holder.stem)[1].encode()
    assert key in media.fetch(f"/lostwax/{holder.name}")

    assert b"/boot.ipxe" in neighbour.ask_dhcp()
    readable = {
        "the folder's listing": media.fetch("/lostwax/"),
        "the network": b"".join(neighbour.heard()),
        "the node's record": json.dumps(node.record()).encode(),
        "Ironic's log": state.log("ironic").read_bytes(),
        **{path: path.read_bytes() for path in _served(state) if path.stem != holder.stem},
    }
    assert [name for name, text in readable.items() if key in text or token in text] == []


def assert_key_is_gone(instance, key):
    assert instance.status()["state"] == "revoked"
    assert [path for path in _served(instance.node.lab.state) if key in path.read_bytes()] == []
    assert not media.published(instance.node)
