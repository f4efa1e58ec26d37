"""Process 1 of a lab: wires the rack, runs its services, and takes orders over XML-RPC."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xmlrpc.server import SimpleXMLRPCServer

from lostwax_lab import network
from lostwax_lab.errors import LabError
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace, services


class Supervisor(SimpleXMLRPCServer):
    def __init__(self, state: StateDir) -> None:
        super().__init__(
            (network.LOOPBACK, network.SUPERVISOR_PORT), logRequests=False, allow_none=True
        )
        self._state = state
        self._commands = services.commands(state)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._environments: dict[str, dict[str, str]] = {}
        self._descriptors: dict[str, Sequence[int]] = {}
        for order in ("add", "remove", "start", "stop", "freeze", "kill", "running"):
            self.register_function(getattr(self, order))

    def _spawn(self, name: str, command: list[str]) -> subprocess.Popen[bytes]:
        with self._state.log(name).open("ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._state.run,
                env=services.environment(self._state) | self._environments.get(name, {}),
                pass_fds=self._descriptors.get(name, ()),
                start_new_session=True,
            )

    def start_all(self) -> None:
        schema = self._spawn("ironic", services.schema_command(self._state))
        for name in self._commands:
            if name == "ironic" and schema.wait():
                raise LabError(f"Cannot make Ironic's database. See {self._state.log(name)}")
            if name != services.SECOND_REPLICA:
                self.start(name)

    def add(
        self,
        name: str,
        command: list[str],
        environment: dict[str, str],
        descriptors: Sequence[int] = (),
    ) -> None:
        self._commands[name] = command
        self._environments[name] = environment
        self._descriptors[name] = descriptors
        self.start(name)

    def remove(self, name: str) -> None:
        self.stop(name)
        self._processes.pop(name, None)

    def start(self, name: str) -> None:
        if not self.running().get(name):
            self._processes[name] = self._spawn(name, self._commands[name])

    def stop(self, name: str) -> None:
        if self.running().get(name):
            os.killpg(self._processes[name].pid, signal.SIGKILL)
            self._processes[name].wait()
        if name == services.SECOND_REPLICA:
            self._processes.pop(name, None)

    def freeze(self, name: str, frozen: bool) -> None:
        if self.running().get(name):
            os.killpg(self._processes[name].pid, signal.SIGSTOP if frozen else signal.SIGCONT)

    def kill(self, pid: int) -> None:
        """End a process that a service has started in a group of its own."""
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    def running(self) -> dict[str, bool]:
        return {name: process.poll() is None for name, process in self._processes.items()}

    def service_actions(self) -> None:
        """Reap orphans, as process 1 must."""
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _end_with_owner() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def main() -> None:
    state = StateDir(Path(sys.argv[1]))
    namespace.announce(state)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if "--tethered" in sys.argv[2:]:
        threading.Thread(target=_end_with_owner, daemon=True).start()
    try:
        network.create()
        services.configure(state)
        supervisor = Supervisor(state)
        supervisor.start_all()
    except (LabError, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    state.ready.touch()
    supervisor.serve_forever()


if __name__ == "__main__":
    main()
