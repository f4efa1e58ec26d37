"""A running lab, as seen from inside its network."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, cast
from xmlrpc.client import ServerProxy

from lostwax_lab import host, paths, wait
from lostwax_lab.clients.http import Client
from lostwax_lab.clients.images import Images
from lostwax_lab.clients.ironic import Ironic
from lostwax_lab.errors import ApiError, LabError, NotRunningError
from lostwax_lab.machine import qemu
from lostwax_lab.machine.console import plain
from lostwax_lab.machine.spec import Hardware, NodeSpec
from lostwax_lab.node import Node
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace, network, services
from lostwax_lab.rack.replica import SecondReplica

_START_TIMEOUT = 300


def _start_failure(state: StateDir, name: str) -> LabError:
    log = state.log(name)
    ending = "".join(f"\n  | {line}" for line in plain(log.read_bytes()).splitlines()[-5:])
    return LabError(f"The lab's {name} process stopped. Its log ({log}) ends with:{ending}")


class Lab:
    """Making one moves this whole process into the lab's network, which has no route out."""

    def __init__(self, state: StateDir) -> None:
        def ready() -> bool:
            if not namespace.is_running(state):
                raise NotRunningError(f"No lab is running in {state.root}. Run: lostwax-lab up")
            return state.ready.exists()

        wait.until(ready, "the lab to start", _START_TIMEOUT)
        namespace.join(state)
        self.state = state
        self.ironic = Ironic()
        self.images = Images(state.token.read_text())
        self._supervisor = ServerProxy(network.url(network.SUPERVISOR_PORT))
        self._owner: object = None

    @classmethod
    def start(cls, state: StateDir, tethered: bool = False) -> Self:
        """Start a lab with an empty rack. A tethered one ends with this process."""
        host.check()
        state.claim()
        lock = namespace.try_lock(state)
        if not lock:
            raise LabError(f"A lab is already running in {state.root}.")
        with lock:
            for folder in (state.run, state.logs, state.nodes):
                if folder.exists():
                    shutil.rmtree(folder)
                folder.mkdir(mode=0o700)
            supervisor = namespace.start(state, lock, tethered)
        try:
            try:
                lab = cls(state)
            except NotRunningError:
                raise _start_failure(state, "supervisor") from None
            lab._owner = supervisor  # Dropping it would cut the tether.
            lab._wait_for_services()
            # The store has outlived the nodes that these deployments were for.
            for deployment in lab.images.deployments():
                lab.images.discard(deployment["id"])
        except BaseException:
            namespace.stop(state)
            raise
        return lab

    def _wait_for_services(self) -> None:
        def answering() -> bool:
            for name, running in self.services().items():
                if not running:
                    raise _start_failure(self.state, name)
            with suppress(NotRunningError, ApiError):
                self.images.request("GET", "/healthz")
                Client("The BMC", network.BMC_PORT).get("/redfish/v1/Systems")
                Client("The file server", network.FILES_PORT).request("HEAD", "/")
                return self.ironic.has_conductor()
            return False

        wait.until(answering, f"the services to answer (see {self.state.logs})", _START_TIMEOUT)

    def services(self) -> dict[str, bool]:
        """Each service's name, and whether it runs."""
        return cast("dict[str, bool]", self._supervisor.running())

    @contextmanager
    def service_stopped(self, name: str) -> Iterator[None]:
        self._supervisor.stop(name)
        try:
            yield
        finally:
            self._supervisor.start(name)
            self._wait_for_services()

    @contextmanager
    def second_replica(self) -> Iterator[SecondReplica]:
        """Run another image service on the store. Ironic is restarted to know both, and after."""
        replica = SecondReplica(self._supervisor, self.state)
        try:
            with self.service_stopped("ironic"):
                replica.start()
                services.configure_ironic(self.state, replicas=2)
            yield replica
        finally:
            replica.kill()
            with self.service_stopped("ironic"):
                services.configure_ironic(self.state, replicas=1)

    def publish(self, path: Path, name: str) -> str:
        """Put a file on the rack's web server, and return its URL."""
        link = self.state.http_root / name
        if not link.is_symlink():
            link.symlink_to(path)
        return f"{network.url(network.FILES_PORT)}/{name}"

    def nodes(self) -> dict[str, Node]:
        return {spec.name: Node(self, spec) for spec in NodeSpec.load_all(self.state)}

    def node(self, name: str) -> Node:
        nodes = self.nodes()
        if name not in nodes:
            raise LabError(f"The lab has no node {name!r}. It has: {', '.join(nodes) or 'none'}.")
        return nodes[name]

    def add_node(self, name: str, hardware: Hardware) -> Node:
        """Rack a node with an empty disk, and make it `available` in Ironic."""
        qemu.check(hardware)
        nodes = self.nodes()
        if name in nodes:
            raise LabError(f"The lab already has a node {name!r}.")
        free = set(range(network.MAX_NODES)) - {node.spec.slot for node in nodes.values()}
        if not free:
            raise LabError(f"The rack is full: it holds {network.MAX_NODES} nodes.")
        node = Node(self, NodeSpec(self.state.nodes / name, min(free), hardware))
        node.install()
        return node


def private_state(purpose: str) -> StateDir:
    """A new folder, for a lab that nobody else knows of."""
    runs = paths.build_dir() / "lab-runs"
    runs.mkdir(exist_ok=True)
    return StateDir(Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=runs)))


@contextmanager
def private(purpose: str) -> Iterator[Lab]:
    """A lab of this process's own. After a failure, its logs and consoles stay."""
    host.check()
    state = private_state(purpose)
    try:
        yield Lab.start(state, tethered=True)
    except BaseException as error:
        error.add_note(f"The lab's logs and consoles are kept in {state.root}")
        discard(state)
        raise
    namespace.stop(state)
    shutil.rmtree(state.root)


def discard(state: StateDir) -> None:
    """Stop a lab and delete all but its logs and consoles."""
    namespace.stop(state)
    for spec in NodeSpec.load_all(state):
        spec.retire()
    for folder in (state.run, state.store):
        shutil.rmtree(folder, ignore_errors=True)
