"""`exec`, `ssh` and `console`: ways into a lab."""

import os
import selectors
import socket
import sys
import termios
import tty
from contextlib import AbstractContextManager

import click

from lostwax_lab import network
from lostwax_lab.boards import terminal
from lostwax_lab.boards.slot import Slot
from lostwax_lab.boards.spec import BaseSpec
from lostwax_lab.commands.common import STATE_VARIABLE, state_option
from lostwax_lab.errors import LabError, NotRunningError
from lostwax_lab.instance import Guest, Machine
from lostwax_lab.lab import Lab
from lostwax_lab.machine import qemu
from lostwax_lab.machine.console import Console
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.node import Node
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace

_DETACH = b"\x1d"
_REPLAYED_LINES = 20


@click.command(
    "exec",
    context_settings={"allow_interspersed_args": False},
    epilog="Example: lostwax-lab exec -- curl http://127.0.0.1:6385/v1/nodes",
)
@state_option
@click.option(
    "--user",
    type=click.Choice(["admin", "demo", "system"]),
    help="Whom OpenStack's clients log in as, in a lab with OpenStack. [default: admin]",
)
@click.argument("command", nargs=-1, required=True)
def exec_(state: StateDir, user: str | None, command: tuple[str, ...]) -> None:
    """Run COMMAND inside the lab's network, and exit as it does.

    OS_ENDPOINT and OS_AUTH_TYPE point OpenStack clients at the lab's Ironic. In a lab
    with OpenStack, OS_* log them in to Keystone. `openstack` and `baremetal` are on the PATH.
    LOSTWAX_IMAGES_URL and LOSTWAX_IMAGES_TOKEN_FILE lead to its image service.
    """
    environment = Lab(state).client_environment(user) | {
        STATE_VARIABLE: str(state.root),
        "PATH": os.pathsep.join([str(state.run / "bin"), *os.get_exec_path()]),
        "LOSTWAX_IMAGES_URL": network.url(network.IMAGES_PORT),
        "LOSTWAX_IMAGES_TOKEN_FILE": str(state.token),
    }
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise LabError(f"Cannot run {command[0]}: {error.strerror}.") from error


@click.command(
    context_settings={"ignore_unknown_options": True}, epilog="Example: lostwax-lab ssh demo uptime"
)
@state_option
@click.argument("node")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def ssh(state: StateDir, node: str, command: tuple[str, ...]) -> None:
    """Log in to the instance on NODE with the lab's key, or run COMMAND there."""
    target = Lab(state).machine(node)
    if not target.bmc.powered():
        raise NotRunningError(f"{node} is powered off.")
    words = [*Guest[Machine](target).ssh_command(), "--", *command]
    os.execv(words[0], words)


@click.command(epilog="Example: lostwax-lab console demo")
@state_option
@click.option("--log", is_flag=True, help="Print all that the node has printed, and exit.")
@click.argument("node")
def console(state: StateDir, log: bool, node: str) -> None:
    """Attach to NODE's serial console. Ctrl-] detaches.

    Without a terminal, or with the node or the lab off, it prints the console's log instead.
    """
    logs = {spec.name: spec.console_log for spec in NodeSpec.load_all(state)}
    for base in BaseSpec.load_all(state):
        logs |= {base.full_name(slot): base.console_log(slot) for slot in base.slots}
    if node not in logs:
        known = ", ".join(logs) or "none"
        raise LabError(f"The lab in {state.root} has no node {node!r}. It has: {known}.")
    text = Console(logs[node]).text()
    interactive = not log and sys.stdin.isatty() and sys.stdout.isatty()
    target = Lab(state).machine(node) if interactive and namespace.is_running(state) else None
    if not (target and target.bmc.powered()):
        click.echo(text)
        return
    # A base sends its scrollback by itself.
    lines = [""] if isinstance(target, Slot) else text.split("\n")[-_REPLAYED_LINES:]
    replay = [f"Attached to {node}. Ctrl-] detaches.", *lines]
    with _serial_port(target) as port:
        settings = termios.tcgetattr(sys.stdin)
        tty.setraw(sys.stdin)
        try:
            click.echo("\r\n".join(replay), nl=False)
            _relay(port)
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, settings)
    click.echo("\nDetached.")


def _serial_port(target: Node | Slot) -> AbstractContextManager[socket.socket]:
    if isinstance(target, Slot):
        return terminal.as_socket(target.bmc.serial_console())
    port = socket.socket(socket.AF_UNIX)
    port.connect(target.spec.socket(qemu.CONSOLE))
    return port


def _relay(port: socket.socket) -> None:
    """Copy both ways until the user detaches or the node powers off."""
    with selectors.DefaultSelector() as selector:
        selector.register(port, selectors.EVENT_READ)
        selector.register(sys.stdin, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select():
                data = os.read(key.fd, 4096)
                if not data:
                    return
                if key.fileobj is port:
                    sys.stdout.buffer.write(data)
                    sys.stdout.flush()
                    continue
                typed, detach, _rest = data.partition(_DETACH)
                port.sendall(typed)
                if detach:
                    return
