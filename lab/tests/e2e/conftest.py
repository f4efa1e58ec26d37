"""One lab serves the whole session. Its logs and consoles stay if a test fails."""

import shutil

import pytest

from lostwax_lab import guests
from lostwax_lab.guests import bootstrap
from lostwax_lab.guests.small import PAYLOAD
from lostwax_lab.image import Image
from lostwax_lab.lab import Lab, discard, private_state

from . import disks, tenant

KEPT = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--long-outage", action="store_true", help="also run the test of a 15-minute outage"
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
def fetched_ipxe(wanted, tmp_path_factory):
    """So does this. Installing the package would add an entry to the host's boot menu."""
    tree = tmp_path_factory.mktemp("ipxe") / "tree"
    if "ipxe" in wanted:
        bootstrap.extract(["ipxe"], tree)
    return tree / "boot/ipxe.efi"


@pytest.fixture(scope="session")
def ipxe(fetched_ipxe):
    return fetched_ipxe


@pytest.fixture(scope="session")
def lab(request, built_guests, fetched_ipxe):
    state = private_state("e2e")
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
def payload(small):
    """The content of the small guest's large file."""
    return disks.read_file(small.path, PAYLOAD)


@pytest.fixture(scope="class")
def rack(lab):
    """Racks nodes whose disks hold garbage, and removes them after the class or lone test."""
    nodes = []

    def add(name, hardware):
        node = lab.add_node(name, hardware)
        nodes.append(node)
        for drive in node.spec.drives:
            disks.fill_with_garbage(drive.file)
        return node

    yield add
    for node in nodes:
        node.remove()
