"""A running lab, as seen from inside its network."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar, cast
from xmlrpc.client import ServerProxy

from lostwax_lab import host, network, paths, wait
from lostwax_lab.bmc import quirks
from lostwax_lab.boards.base import Base
from lostwax_lab.boards.slot import Slot
from lostwax_lab.boards.spec import BaseSpec, Equipment
from lostwax_lab.clients.http import Client
from lostwax_lab.clients.images import Images
from lostwax_lab.clients.ironic import Ironic
from lostwax_lab.errors import ApiError, LabError, NotRunningError
from lostwax_lab.machine import emulators
from lostwax_lab.machine.console import plain
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.machine.spec import NodeSpec
from lostwax_lab.node import Node
from lostwax_lab.openstack import Cloud
from lostwax_lab.openstack.startup import Startup
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import ironic, namespace, services
from lostwax_lab.rack.replica import SecondReplica

T = TypeVar("T")

_START_TIMEOUT = 300


def _start_failure(state: StateDir, name: str) -> LabError:
    log = state.log(name)
    ending = "".join(f"\n  | {line}" for line in plain(log.read_bytes()).splitlines()[-5:])
    return LabError(f"The lab's {name} process stopped. Its log ({log}) ends with:{ending}")


def _named(name: str, nodes: Mapping[str, T]) -> T:
    if name not in nodes:
        raise LabError(f"The lab has no node {name!r}. It has: {', '.join(nodes) or 'none'}.")
    return nodes[name]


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
        self.cloud = Cloud.load(state)
        self.ironic = Ironic(partial(self.cloud.token, "system") if self.cloud else None)
        self.images = Images(state.token.read_text())
        self._supervisor = ServerProxy(network.url(network.SUPERVISOR_PORT))
        self._owner: object = None

    @classmethod
    def start(
        cls,
        state: StateDir,
        tethered: bool = False,
        settings: ironic.Settings | None = None,
        openstack: Collection[str] = (),
        horizon_port: int | None = 0,
    ) -> Self:
        """Start a lab with an empty rack, and `settings` over its own for Ironic.

        A tethered one ends with this process. `openstack` names the services to run around Ironic.
        """
        host.check()
        state.claim()
        stack = Startup(state, openstack, horizon_port) if openstack else None
        lock = namespace.try_lock(state)
        if not lock:
            raise LabError(f"A lab is already running in {state.root}.")
        with lock:
            for folder in (state.run, state.logs, state.nodes):
                if folder.exists():
                    shutil.rmtree(folder)
                folder.mkdir(mode=0o700)
            for_stack = stack.configure() if stack else {}
            ironic.set_changes(state, ironic.merged(for_stack, settings or {}))
            supervisor = namespace.start(state, lock, tethered, stack.descriptors if stack else ())
        try:
            try:
                lab = cls(state)
            except NotRunningError:
                raise _start_failure(state, "supervisor") from None
            lab._owner = supervisor  # Dropping it would cut the tether.
            if stack:
                stack.run(lab)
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
            self.check_services()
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

    def check_services(self) -> None:
        """Raise, with the end of its log, if a service has stopped."""
        for name, running in self.services().items():
            if not running:
                raise _start_failure(self.state, name)

    def add_service(
        self,
        name: str,
        command: Sequence[object],
        environment: Mapping[str, str] | None = None,
        inherited: Sequence[int] = (),
    ) -> None:
        """Start a program in the run folder. It has a log by that name, and ends with the lab.

        It inherits those of the supervisor's descriptors that are named.
        """
        self._supervisor.add(name, list(map(str, command)), dict(environment or {}), [*inherited])

    def remove_service(self, name: str) -> None:
        """Kill a service, as a power cut would."""
        self._supervisor.remove(name)

    def is_alive(self, pid: int) -> bool:
        """Here and below, `pid` is as the lab's services see it."""
        listing = Path(f"/proc/{namespace.supervisor_pid(self.state)}/root/proc/{pid}")
        return listing.exists()

    def kill(self, pid: int) -> None:
        self._supervisor.kill(pid)
        wait.until(lambda: not self.is_alive(pid), f"process {pid} to end", 60, interval=0.05)

    def configure_ironic(self, changes: ironic.Settings) -> None:
        """Restart Ironic with these settings over the lab's own, in place of earlier changes."""
        with self.service_stopped("ironic"):
            ironic.set_changes(self.state, changes)
            ironic.configure(self.state)

    @contextmanager
    def ironic_settings(self, settings: ironic.Settings) -> Iterator[None]:
        """Restart Ironic with these settings on top, and without them afterwards."""
        before = ironic.changes(self.state)
        try:
            self.configure_ironic(ironic.merged(before, settings))
            yield
        finally:
            self.configure_ironic(before)

    @contextmanager
    def service_stopped(self, name: str, *others: str) -> Iterator[None]:
        for each in (name, *others):
            self._supervisor.stop(each)
        try:
            yield
        finally:
            for each in (name, *others):
                self._supervisor.start(each)
            self._wait_for_services()

    @contextmanager
    def service_frozen(self, name: str) -> Iterator[None]:
        """Hold a service still. What is sent to it meanwhile waits in its sockets."""
        self._supervisor.freeze(name, True)
        try:
            yield
        finally:
            self._supervisor.freeze(name, False)

    @contextmanager
    def second_replica(self) -> Iterator[SecondReplica]:
        """Run another image service on the store. Ironic is restarted to know both, and after."""
        replica = SecondReplica(self._supervisor, self.state)
        try:
            replica.start()
            with self.ironic_settings(services.replica_settings(2)):
                yield replica
        finally:
            replica.kill()

    def client_environment(self, user: str | None = None) -> dict[str, str]:
        """Our environment, in which OpenStack's clients find the lab."""
        ours = os.environ | {"no_proxy": "*", "NO_PROXY": "*"}
        if self.cloud:
            # Another cloud's settings would be mixed with these.
            kept = {name: value for name, value in ours.items() if not name.startswith("OS_")}
            return kept | self.cloud.environment(user or "admin")
        if user:
            raise LabError("This lab has no users. --user needs one started by `up --openstack`.")
        return ours | {"OS_AUTH_TYPE": "none", "OS_ENDPOINT": network.url(network.IRONIC_PORT)}

    def publish(self, path: Path, name: str) -> str:
        """Put a file on the rack's web server, and return its URL."""
        link = self.state.http_root / name
        if not link.is_symlink():
            link.symlink_to(path)
        return f"{network.rack_url(network.FILES_PORT)}/{name}"

    def nodes(self) -> dict[str, Node]:
        return {spec.name: Node(self, spec) for spec in NodeSpec.load_all(self.state)}

    def node(self, name: str) -> Node:
        return _named(name, self.nodes())

    def machines(self) -> dict[str, Node | Slot]:
        return {**self.nodes(), **self.slots()}

    def machine(self, name: str) -> Node | Slot:
        return _named(name, self.machines())

    def add_node(self, name: str, hardware: Hardware, **ironic_fields: object) -> Node:
        """Rack a node with an empty disk, and make it `available` in Ironic.

        The fields replace the lab's, except that a dictionary is added to.
        """
        node = self._new_node(name, hardware)
        node.install(**(self.cloud.node_fields() if self.cloud else {}) | ironic_fields)
        return node

    def add_machine(self, name: str, hardware: Hardware) -> Node:
        """Rack a node with an empty disk, for somebody else to enrol under that name."""
        node = self._new_node(name, hardware)
        node.rack()
        return node

    def _new_node(self, name: str, hardware: Hardware) -> Node:
        emulators.check(hardware)
        quirks.parse(hardware.bmc_quirks)
        nodes = self.nodes()
        if name in nodes:
            raise LabError(f"The lab already has a node {name!r}.")
        (place,) = self._free_places(1)
        return Node(self, NodeSpec(self.state.nodes / name, place, hardware))

    def _free_places(self, count: int) -> list[int]:
        """A place is a port of the switches, with its addresses."""
        taken = {node.spec.slot for node in self.nodes().values()}
        taken |= {slot.spec.place for slot in self.slots().values()}
        free = sorted(set(range(network.MAX_NODES)) - taken)
        if len(free) < count:
            raise LabError(f"The rack is full: it holds {network.MAX_NODES} nodes.")
        return free[:count]

    def bases(self) -> dict[str, Base]:
        return {spec.name: Base(self, spec) for spec in BaseSpec.load_all(self.state)}

    def slots(self) -> dict[str, Slot]:
        """The boards and VMs of all bases."""
        return {slot.name: slot for base in self.bases().values() for slot in base.slots}

    def add_base(self, name: str, equipment: Equipment) -> Base:
        """Rack a base server and start it, with its slots off and empty. Ironic is not told."""
        if name in self.bases():
            raise LabError(f"The lab already has a base {name!r}.")
        equipment.check()
        places = self._free_places(equipment.boards + equipment.vms)
        base = Base(self, BaseSpec.plan(self.state, name, equipment, places))
        base.install()
        return base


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
