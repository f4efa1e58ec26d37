"""One lab with all of OpenStack serves the session, started and stopped as a user would.

A process enters one lab for good, so these tests need a pytest run of their own.
"""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from lostwax_lab import guests, host, paths
from lostwax_lab.image import Image
from lostwax_lab.lab import Lab, discard, private_state
from lostwax_lab.machine.hardware import Hardware
from lostwax_lab.openstack.projects import glance
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace

from ..e2e.command import lostwax_lab, processes_in
from ..e2e.conftest import KEPT, pytest_terminal_summary  # noqa: F401
from .outside import Outside


def pytest_addoption(parser):
    parser.addoption(
        "--lab",
        type=Path,
        metavar="DIR",
        help="use the running lab of `lostwax-lab up --openstack --state DIR`, and leave it up",
    )


@pytest.fixture(scope="session")
def built_guests():
    """Building needs the network, which this process leaves when it enters the lab."""
    return {name: guests.ensure(name) for name in ("small", glance.GUEST)}


@pytest.fixture(scope="session")
def outside(request):
    if any("dashboard" in item.fixturenames for item in request.session.items):
        install = paths.checkout() / "scripts" / "apt-install"
        subprocess.run([install, "chromium", "chromium-driver"], check=True)
    with Outside() as process:
        yield process


@dataclass(frozen=True)
class Announcement:
    """Where a lab is, and how `up` said to open its Horizon."""

    state: StateDir
    url: str
    password: str

    @property
    def port(self):
        return urlsplit(self.url).port


def up(state):
    said = lostwax_lab("up", "--openstack", "--horizon-port=0", "--state", state.root).stdout
    url = re.search(r"Open Horizon in this machine's browser: (\S+)", said)[1]
    return Announcement(state, url, re.search(r"User demo, password (\S+)", said)[1])


def assert_down_cleans_up(announced, outside):
    network = str(Path(f"/proc/{namespace.supervisor_pid(announced.state)}/ns/net").readlink())
    assert len(processes_in(network)) > 1
    lostwax_lab("down", "--state", announced.state.root)
    assert set(processes_in(network)) <= {os.getpid()}
    assert outside.Sockets().listening_at(announced.port) == []


@pytest.fixture(scope="session")
def announced(request, built_guests, outside):
    if given := request.config.getoption("--lab"):
        yield up(StateDir(given.resolve()))
        return
    state = private_state("openstack")
    request.config.stash[KEPT] = state.root
    try:
        announced = up(state)
        yield announced
        assert_down_cleans_up(announced, outside)
    finally:
        discard(state)
    if not request.session.testsfailed:
        shutil.rmtree(state.root)


@pytest.fixture(scope="session")
def lab(announced):
    return Lab(announced.state)


@pytest.fixture(scope="session")
def cloud(lab):
    return lab.cloud


@pytest.fixture(scope="session")
def openstack(lab):
    """Runs the `openstack` command as a user. What it prints as JSON is returned."""

    def run(user, *arguments, status=0):
        kept = {name: value for name, value in os.environ.items() if not name.startswith("OS_")}
        done = subprocess.run(
            [lab.state.run / "bin" / "openstack", *arguments],
            env=kept | lab.cloud.environment(user) | {"no_proxy": "*"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "-fjson" in arguments and not status else done.stderr

    return run


@pytest.fixture
def screenshots():
    folder = paths.build_dir() / "screenshots"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def dashboard(outside, announced, screenshots):
    dashboard = outside.Dashboard(announced.url)
    yield dashboard
    dashboard.screenshot(screenshots / "horizon-last.png")
    dashboard.close()


@pytest.fixture(scope="class")
def rack(lab):
    """Racks nodes, and removes them after the class or lone test.

    By default each has its name as its resource class, so that no other test's flavor fits it.
    """
    nodes = []

    def add(name, hardware=None, **fields):
        fields.setdefault("resource_class", name)
        nodes.append(lab.add_node(name, hardware or Hardware(), **fields))
        return nodes[-1]

    yield add
    for node in nodes:
        node.remove()


@pytest.fixture(scope="session")
def small():
    return Image.guest("small")


@pytest.fixture(scope="session")
def debian():
    """The guest that `up` has put into Glance."""
    return Image.guest(glance.GUEST)


@pytest.fixture(scope="session")
def small_in_glance(cloud, small, tmp_path_factory):
    """Gives a user's project the small guest as a private image, and returns that one's name."""
    path = tmp_path_factory.mktemp("images") / "small.qcow2"
    host.run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", small.path, path)

    def upload(user):
        name = f"small-{cloud.logins[user].project}"
        if not glance.find(cloud, name):
            glance.upload(cloud, name, path, user, visibility="private")
        return name

    yield upload
    path.unlink()
