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
from lostwax_lab.openstack.projects import glance, keystone
from lostwax_lab.openstack.projects.base import create
from lostwax_lab.paths import StateDir
from lostwax_lab.rack import namespace
from lostwax_lab.switch import fabric

from ..e2e.boards.conftest import bases  # noqa: F401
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
def with_nova(cloud, openstack, tmp_path, monkeypatch):
    """Runs `openstack lostwax`. Ironic wants the system's admin, and Nova a project's."""
    monkeypatch.chdir(tmp_path)
    clouds = {"clouds": {"nova": cloud.credentials("admin")}}
    (tmp_path / "clouds.yaml").write_text(json.dumps(clouds))

    def run(*arguments, status=0):
        return openstack("system", "lostwax", *arguments, "--nova-cloud=nova", status=status)

    return run


@pytest.fixture
def migrate_cold(with_nova):
    def run(server, *options, status=0):
        return with_nova("migrate", server.id, "--cold", "--wait", *options, status=status)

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


@pytest.fixture(scope="class")
def user(request, lab, cloud):
    """A member of the class's project, with a key pair."""
    user = keystone.add_login(cloud, request.cls.project, "member")
    key = lab.state.ssh_key.with_suffix(".pub").read_text()
    key_pair = {"keypair": {"name": "mine", "public_key": key}}
    cloud.client("compute", user).request("POST", "/os-keypairs", key_pair)
    return user


@pytest.fixture(scope="class")
def vlan(request, cloud, user):
    """The bridge of the network that the user has made."""
    neutron = cloud.client("network", user)
    network = create(neutron, "/v2.0/networks", "network", name="own")
    subnet = {"ip_version": 4, "cidr": request.cls.subnet, "enable_dhcp": False}
    create(neutron, "/v2.0/subnets", "subnet", network_id=network, **subnet)
    shown = cloud.client("network").get(f"/v2.0/networks/{network}")["network"]
    yield fabric.vlan(shown["provider:segmentation_id"])
    neutron.request("DELETE", f"/v2.0/networks/{network}")


@pytest.fixture
def add_vif(cloud):
    """Makes a Neutron port on a network, given by its name."""
    api, made = cloud.client("network"), []

    def add(network, **fields):
        (found,) = api.get(f"/v2.0/networks?name={network}")["networks"]
        made.append(create(api, "/v2.0/ports", "port", network_id=found["id"], **fields))
        return made[-1]

    yield add
    for vif in made:
        api.request("DELETE", f"/v2.0/ports/{vif}")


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
