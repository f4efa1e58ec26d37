"""Crashing a resident hypervisor from outside, through the emulator's gdb stub."""

import socket
from pathlib import Path

from lostwax_lab.errors import LabError
from lostwax_lab.node import Node

_VMRUN = bytes.fromhex("0f01d8")
_UD2 = bytes.fromhex("0f0b")
_TIMEOUT = 60
_CONTEXT = 16
"""So many bytes from an instruction on tell it from data that happens to look like it."""


def _ask(stub: socket.socket, request: str) -> None:
    """See "Remote Serial Protocol" in GDB's manual."""
    stub.sendall(f"${request}#{sum(request.encode()) % 256:02x}".encode())
    heard = b""
    while b"$OK#" not in heard:
        if b"$E" in heard or not (more := stub.recv(4096)):
            raise LabError(f"The emulator's gdb stub answered {request} with {heard!r}.")
        heard += more


def crash_hypervisor(node: Node, program: Path, reserved: list[tuple[int, int]]) -> None:
    """Plant an undefined instruction after each `vmrun`, so that the next exit faults.

    `program` is lostwax.efi, and `reserved` the ranges of memory, (start, length), to search.
    """
    code = program.read_bytes()
    dump = node.spec.folder / "memory"
    places = []
    for start, length in reserved:
        node.ask_emulator("pmemsave", {"val": start, "size": length, "filename": str(dump)})
        memory = dump.read_bytes()
        dump.unlink()
        at = -1
        while (at := memory.find(_VMRUN, at + 1)) >= 0:
            if memory[at : at + _CONTEXT] in code:
                places.append(start + at + len(_VMRUN))
    if not places:
        raise LabError(f"No reserved memory of {node.name} holds the hypervisor's vmrun.")

    name = node.spec.socket("gdb")
    address = {"type": "unix", "data": {"path": name[1:], "abstract": True}}
    backend = {"type": "socket", "data": {"addr": address, "server": True, "wait": False}}
    node.ask_emulator("chardev-add", {"id": "stub", "backend": backend})
    node.ask_emulator("human-monitor-command", {"command-line": "gdbserver chardev:stub"})
    with socket.socket(socket.AF_UNIX) as stub:
        stub.settimeout(_TIMEOUT)
        stub.connect(name)  # This stops the CPUs, and detaching starts them again.
        _ask(stub, "Qqemu.PhyMemMode:1")
        for place in places:
            _ask(stub, f"M{place:x},{len(_UD2):x}:{_UD2.hex()}")
        _ask(stub, "D")
