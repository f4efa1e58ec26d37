"""One lab serves the whole session. Its logs and consoles stay if a test fails."""

import shutil
from pathlib import Path

import pytest

from lostwax_lab import guests
from lostwax_lab.guests import bootstrap
from lostwax_lab.guests.ipxe import WITH_DRIVERS, ensure as ensure_ipxe
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.image import Image
from lostwax_lab.lab import Lab, discard, private_state
from lostwax_lab.paths import StateDir

from . import disks, registry, tenant

KEPT = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--long-outage", action="store_true", help="also run the test of a 15-minute outage"
    )
    parser.addoption(
        "--lab",
        type=Path,
        metavar="DIR",
        help="use this running lab, in which test_transfers.py keeps its machines for the next run",
    )


@pytest.fixture(scope="session")
def wanted(request):
    """The names of the fixtures that this run uses."""
    return {name for item in request.session.items for name in item.fixturenames}


@pytest.fixture(scope="session")
def built_guests(wanted):
    """Building needs the network, which this process leaves when it enters the lab."""
    return {name: Image.guest(name) for name in guests.NAMES if name.replace("-", "_") in wanted}


@pytest.fixture(scope="session")
def fetched_ipxe(wanted):
    """So does this. A test that racks a node with network boot asks for `ipxe`."""
    return ensure_ipxe(WITH_DRIVERS) if "ipxe" in wanted else None


@pytest.fixture(scope="session")
def ipxe(fetched_ipxe):
    return fetched_ipxe


@pytest.fixture(scope="session")
def fetched_registry(wanted, tmp_path_factory):
    """Only unpacked: installing the package would start a service on the host."""
    tree = tmp_path_factory.mktemp("registry") / "tree"
    if "registry_program" in wanted:
        bootstrap.extract([registry.PROGRAM], tree)
    return tree / "usr/bin" / registry.PROGRAM


@pytest.fixture(scope="session")
def registry_program(fetched_registry):
    return fetched_registry


@pytest.fixture(scope="session")
def built_agent(wanted):
    return guests.agent() if "agent" in wanted else None


@pytest.fixture(scope="session")
def agent(built_agent):
    """A test that calls `use_agent` asks for this, so that it is built in time."""
    return built_agent


@pytest.fixture(scope="session")
def lab(request, built_guests, built_agent, fetched_ipxe, fetched_registry):
    if folder := request.config.getoption("--lab"):
        running = Lab(StateDir(folder.resolve()))
        with running.service_stopped("images"):  # It may have been built again.
            pass
        yield running
        return
    yield from own_lab(request, "e2e")


def own_lab(request, name):
    """Its logs are kept if a test fails."""
    state = private_state(name)
    request.config.stash[KEPT] = state.root
    try:
        yield Lab.start(state, tethered=True)
    finally:
        discard(state)
    if not request.session.testsfailed:
        shutil.rmtree(state.root)


def pytest_terminal_summary(terminalreporter, config):
    if (kept := config.stash.get(KEPT, None)) and kept.exists():
        terminalreporter.write_line(f"The lab's logs and consoles are kept in {kept}", bold=True)


@pytest.fixture(scope="session")
def small(built_guests):
    return built_guests["small"]


@pytest.fixture(scope="session")
def debian(built_guests):
    return built_guests["debian"]


@pytest.fixture(scope="session")
def probe(built_guests):
    return built_guests["probe"]


@pytest.fixture(scope="session")
def mpi(built_guests):
    return built_guests["mpi"]


@pytest.fixture(scope="session")
def mariadb(built_guests):
    return built_guests["mariadb"]


@pytest.fixture(scope="session")
def traced(small, tmp_path_factory):
    """The small guest, with a kernel that records each disk request from its first."""
    path = tmp_path_factory.mktemp("images") / "traced.raw"
    disks.with_kernel_options(
        small.path, path, "trace_event=block:block_rq_issue trace_buf_size=8M"
    )
    yield Image.read(path)
    path.unlink()


@pytest.fixture(scope="session")
def with_scratch(small, tmp_path_factory):
    """The small guest, with a partition for a `Tenant` to write to."""
    path = tmp_path_factory.mktemp("images") / "scratch.raw"
    tenant.add_scratch(small.path, path)
    yield Image.read(path)
    path.unlink()


@pytest.fixture(scope="session")
def light(small, tmp_path_factory):
    """The same with little to move: no large file, and a partition that compresses."""
    path = tmp_path_factory.mktemp("images") / "light.raw"
    tenant.add_scratch(small.path, path, tenant.numbered)
    disks.remove_file(path, PAYLOAD)
    yield Image.read(path)
    path.unlink()


@pytest.fixture(scope="session")
def payload(small):
    """The content of the small guest's large file."""
    return disks.read_file(small.path, PAYLOAD)


@pytest.fixture(scope="class")
def rack(lab):
    """Racks nodes whose disks hold garbage, and removes them after the class or lone test."""
    nodes = []

    def add(name, hardware, **ironic_fields):
        node = lab.add_node(name, hardware, **ironic_fields)
        nodes.append(node)
        for drive in node.spec.drives:
            disks.fill_with_garbage(drive.file)
        return node

    yield add
    for node in nodes:
        node.remove()
