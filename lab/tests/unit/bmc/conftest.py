"""The BMC on loopback, with real sushy as its client. Only the emulator is a stand-in."""

import functools
import http.server
import queue
import threading
from contextlib import contextmanager

import pytest
import sushy
from werkzeug.serving import make_server

from lostwax_lab.bmc import app, controller
from lostwax_lab.errors import NotRunningError
from lostwax_lab.machine import firmware, qemu
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.paths import StateDir


class Emulator:
    """Remembers its command line and its boots. It is its own monitor."""

    def __init__(self, spec):
        sockets = dict.fromkeys((qemu.CONSOLE, qemu.COMMANDS, qemu.EVENTS), 0)
        self.arguments = " ".join(qemu.arguments(spec, sockets, None))
        self.running = True
        self.commands = []
        self.boots = []
        self._indexes = {}
        self._events = queue.Queue()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def mend(self):
        pass

    def kill(self):
        self.running = False
        self._events.put(None)

    def execute(self, command, arguments=None):
        self.commands.append(command)
        if command == "qom-set":
            self._indexes[arguments["path"].rpartition("/")[2]] = arguments["value"]
        elif command == "system_reset":
            bootable = [name for name, index in self._indexes.items() if index >= 0]
            self.boots.append(sorted(bootable, key=self._indexes.get))
            self._events.put("RESET")

    def wait_for(self, event):
        assert self._events.get_nowait() == event

    def events(self):
        return iter(self._events.get, None)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


class Rack:
    def __init__(self, state):
        self.state = state
        self.url = None
        self.emulators = []
        """Every one that was started, the latest last."""
        self._clients = []

    def add(self, **hardware):
        slot = len(NodeSpec.load_all(self.state))
        spec = NodeSpec(self.state.nodes / f"node-{slot}", slot, Hardware(**hardware))
        spec.folder.mkdir(parents=True)
        firmware.reset_variables(spec)
        spec.save()
        return spec

    def root(self, auth=None):
        auth = auth or sushy.auth.BasicAuth("anyone", "anything")
        # A client that is collected logs out. In one of the server's threads, that never returns.
        self._clients.append((root := sushy.Sushy(self.url, auth=auth), auth))
        return root

    def log_out(self):
        for _, auth in self._clients:
            auth.close()

    def system(self, spec, auth=None):
        return self.root(auth).get_system(f"/redfish/v1/Systems/{spec.uuid}")

    def start_emulator(self, spec):
        self.emulators.append(Emulator(spec))
        return self.emulators[-1]

    def monitor(self, _address):
        if not (self.emulators and self.emulators[-1].running):
            raise NotRunningError("The node is powered off.")
        return self.emulators[-1]


@pytest.fixture
def rack(tmp_path, monkeypatch):
    rack = Rack(StateDir(tmp_path / "lab"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(qemu, "Emulator", rack.start_emulator)
    monkeypatch.setattr(controller, "Monitor", rack.monitor)
    with serving(make_server("127.0.0.1", 0, app.create(rack.state), threaded=True)) as rack.url:
        yield rack
        rack.log_out()
    for emulator in rack.emulators:
        emulator.kill()


@pytest.fixture
def publish(tmp_path):
    """Gives the URL of some content. None is a file that is not there."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with serving(http.server.HTTPServer(("127.0.0.1", 0), handler)) as url:

        def put(name, content):
            if content is not None:
                (tmp_path / name).write_bytes(content)
            return f"{url}/{name}"

        yield put
