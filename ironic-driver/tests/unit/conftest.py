"""A real Ironic conductor on SQLite, with mocks in place of the BMC and the image service."""

import gc
import http.server
import itertools
import socket
import threading
import time
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

# Chooses oslo.service's back end, which must happen before the rest of Ironic is imported.
import ironic.command  # noqa: F401

# isort: split
import futurist
import pytest
import sushy
from ironic import objects
from ironic.common import context, driver_factory, rpc, states
from ironic.conductor import manager, task_manager, utils as manager_utils
from ironic.conf import CONF
from ironic.db import api as db_api
from ironic.db.sqlalchemy import models
from ironic.drivers.modules.redfish import utils as redfish_utils
from oslo_db.sqlalchemy import enginefacade
from oslo_log import log
from sushy.resources.manager import virtual_media
from sushy.resources.system import system

from lostwax_ironic import client, images

KEY = "5ec2e7" * 10 + "abcd"


@pytest.fixture(scope="session")
def _ironic():
    log.register_options(CONF)
    CONF([], project="ironic", default_config_files=[], default_config_dirs=[])
    # In memory: a file would be opened anew for each of Ironic's many transactions.
    CONF.set_default("connection", "sqlite://", group="database")
    # It lives as long as its connection, however far a test moves the clock.
    CONF.set_default("connection_recycle_time", -1, group="database")
    CONF.set_default("dhcp_provider", "none", group="dhcp")
    CONF.set_default("rpc_transport", "none")
    CONF.set_default("enabled_hardware_types", ["lostwax", "lostwax-board", "redfish"])
    for kind, name in {
        "bios": "no-bios redfish",
        "boot": "lostwax lostwax-board lostwax-https lostwax-ipxe redfish-virtual-media",
        "deploy": "lostwax lostwax-board direct autodetect",
        "inspect": "no-inspect lostwax lostwax-agent",
        "management": "lostwax redfish noop",
        "network": "noop lostwax-flat lostwax-neutron flat neutron",
        "power": "lostwax redfish",
        "raid": "no-raid",
        "rescue": "agent",
        "storage": "noop external",
        "vendor": "lostwax no-vendor",
    }.items():
        CONF.set_default(f"enabled_{kind}_interfaces", name.split())
    CONF.set_default("default_network_interface", "noop")
    CONF.set_default("autodetect_deploy_interfaces", ["lostwax", "direct"])
    CONF.set_default("default_rescue_interface", "agent")
    CONF.set_default("default_bios_interface", "no-bios")
    CONF.set_default("default_inspect_interface", "no-inspect")
    rpc.init(CONF)
    objects.register_all()
    models.Base.metadata.create_all(enginefacade.writer.get_engine())
    # The collector would otherwise walk all of OpenStack's modules again and again.
    gc.freeze()


@pytest.fixture(autouse=True)
def configure(_ironic, tmp_path):
    """Start from a working configuration, and return a function that overrides options."""
    overridden = []

    def override(group, **options):
        for name, value in options.items():
            CONF.set_override(name, value, group=group)
            overridden.append((name, group))

    (tmp_path / "lostwax.efi").write_bytes(b"MZ the hypervisor")
    for folder in ("www", "images"):
        (tmp_path / folder).mkdir()
    override(
        "lostwax",
        api_token="sesame",
        wire_address="192.0.2.1:7470",
        hypervisor_path=str(tmp_path / "lostwax.efi"),
        poll_interval=0.1,
        boot_override_timeout=0,
    )
    override("deploy", http_url="http://conductor.test", http_root=str(tmp_path / "www"))
    override("conductor", automated_clean=False, file_url_allowed_paths=[str(tmp_path / "images")])
    yield override
    for name, group in overridden:
        CONF.clear_override(name, group=group)


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """Stop a test in which Ironic finds a way around the mocks."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"the test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setenv("no_proxy", "*")
    with mock.patch.object(socket, "getaddrinfo", autospec=True, side_effect=guarded):
        yield


@pytest.fixture
def node():
    """An available node that passes validation."""
    admin = context.get_admin_context()
    node = objects.Node(
        admin,
        uuid=str(uuid.uuid4()),
        driver="lostwax",
        provision_state=states.AVAILABLE,
        driver_info={"redfish_address": "http://bmc.test", "redfish_system_id": "/Systems/1"},
        instance_info={
            "image_source": "http://images.test/disk.qcow2",
            "image_checksum": "ab" * 32,
            # Without it, Ironic itself would ask the image's server what it is.
            "image_type": "whole-disk",
        },
    )
    driver_factory.check_and_update_node_interfaces(node)
    node.create()
    objects.Port(admin, node_id=node.id, address="52:54:00:00:00:01", pxe_enabled=True).create()
    yield node
    db_api.get_instance().destroy_node(node.id)


@pytest.fixture
def task(node):
    with task_manager.acquire(context.get_admin_context(), node.uuid) as task:
        yield task


@pytest.fixture
def published(tmp_path):
    """Return a function that lists the published boot media."""
    return lambda: sorted((tmp_path / "www").rglob("*.iso"))


@pytest.fixture
def later():
    """Return a function that moves the wall clock forward."""
    real, offsets = time.time, []
    with mock.patch.object(time, "time", autospec=True, side_effect=lambda: real() + sum(offsets)):
        yield offsets.append


@pytest.fixture(scope="session")
def api_app(_ironic):
    """Ironic's API. Callers say who they are in the headers that Keystone's middleware sets."""
    from ironic.api import app

    with mock.patch.object(app.auth_token, "AuthProtocol", side_effect=lambda inner, _: inner):
        return app.setup_app(app.get_pecan_config())


class Bmc:
    """A Redfish system with a virtual CD, which remembers what it is told."""

    http_boot_uri = None

    def __init__(self):
        self.cd = mock.create_autospec(virtual_media.VirtualMedia, instance=True)
        self.cd.media_types = [sushy.VIRTUAL_MEDIA_CD]
        self.cd.insert_media.side_effect = self._insert
        self.cd.eject_media.side_effect = self._insert
        self._insert()
        drives = mock.create_autospec(virtual_media.VirtualMediaCollection, instance=True)
        drives.get_members.return_value = [self.cd]

        self.system = mock.create_autospec(system.System, instance=True)
        self.system.virtual_media = drives
        self.system.managers = []
        self.system.manufacturer = "Test"
        self.system.secure_boot.enabled = False
        self.system.power_state = sushy.PowerState.OFF
        self.system.boot = {"mode": sushy.BootSourceOverrideMode.UEFI}
        type(self.system).json = property(lambda _: self._json())
        self.system.reset_system.side_effect = self._reset
        self.system.set_system_boot_options.side_effect = self.set_boot_options

    @property
    def is_on(self):
        return self.system.power_state == sushy.PowerState.ON

    @property
    def is_in_use(self):
        return self.is_on or self.cd.inserted

    @property
    def override(self):
        return self.system.boot["target"].value, self.system.boot["enabled"].value

    def set_boot_options(self, target=None, enabled=None, mode=None, http_boot_uri=None):
        given = {"target": target, "enabled": enabled, "mode": mode}
        self.system.boot.update({name: value for name, value in given.items() if value})
        if target:
            self.http_boot_uri = http_boot_uri

    def _json(self):
        boot = {f"BootSourceOverride{k.title()}": v.value for k, v in self.system.boot.items()}
        return {"Boot": {**boot, "HttpBootUri": self.http_boot_uri}}

    def _insert(self, image=None, **_):
        self.cd.image, self.cd.inserted = image, image is not None

    def _reset(self, value):
        is_off = value == sushy.ResetType.FORCE_OFF
        self.system.power_state = sushy.PowerState.OFF if is_off else sushy.PowerState.ON


@pytest.fixture
def bmc():
    bmc = Bmc()
    root = mock.create_autospec(sushy.Sushy, instance=True)
    root.json, root.vendor = {}, "Test"
    root.get_system.return_value, bmc.system.root = bmc.system, root

    def call(_node, function, *args):
        return function(root, *args)

    with (
        mock.patch.object(redfish_utils, "_get_connection", autospec=True, side_effect=call),
        mock.patch.object(manager_utils, "node_wait_for_power_state", autospec=True),
    ):
        yield bmc


class Service:
    """The image service behind a mock client, ``api``. It has every image ready."""

    key = KEY

    def __init__(self):
        self.deployments = {}
        self._ids = (f"{number:032x}" for number in itertools.count(1))
        self.api = mock.create_autospec(client.Client, instance=True)
        self.recover()

    def recover(self):
        api = self.api
        api.import_image.side_effect = lambda name, *_: client.Image(name, "ready")
        api.image.side_effect = None
        api.image.return_value = client.Image("disk", "ready")
        api.create_deployment.side_effect = self.create
        api.create_check.side_effect = lambda *_: self.create()
        api.delete.side_effect = self.deployments.pop
        api.credentials.side_effect = lambda id_: client.Credentials(id_, KEY)
        api.deployment.side_effect = self.deployments.__getitem__
        api.deployments_of.side_effect = lambda _: list(self.deployments.values())
        api.revoke.side_effect = lambda id_: self.change(id_, state="revoked")
        api.release.side_effect = None

    def fail(self, error):
        for call in ("image", "import_image", "deployment", "deployments_of", "revoke", "release"):
            getattr(self.api, call).side_effect = error

    @property
    def states(self):
        return [deployment.state for deployment in self.deployments.values()]

    def change(self, id_=None, **fields):
        """Change a deployment, by default the newest."""
        id_ = id_ or max(self.deployments)
        self.deployments[id_] = replace(self.deployments[id_], **fields)

    def boot_os(self):
        self.change(state="streaming", hypervisor=client.Hypervisor("os"))

    def complete(self):
        self.change(state="complete", completed=True)

    def create(self, policy=None, **_):
        id_, fate = next(self._ids), (policy or {}).get("policy", "vanish")
        self.deployments[id_] = client.Deployment(id_, "new", policy=fate)
        return client.Credentials(id_, KEY)


@pytest.fixture
def service():
    service = Service()
    with mock.patch.object(client, "connect", autospec=True, return_value=service.api):
        yield service


class Conductor:
    """Ironic's conductor, asked about one node. Each call returns when its work is done."""

    def __init__(self, node):
        self.node = node
        self.manager = manager.ConductorManager(CONF.host)
        self.manager.dbapi = db_api.get_instance()
        self.manager.conductor = objects.Conductor.register(
            context.get_admin_context(), CONF.host, ["lostwax"], "", update_existing=True
        )
        self.manager._executor = futurist.SynchronousExecutor()
        self.manager._mapped_to_this_conductor = lambda *_: True

    def call(self, method, *args, **kwargs):
        self.node.save()
        getattr(self.manager, method)(context.get_admin_context(), self.node.uuid, *args, **kwargs)
        self.node.refresh()

    def deploy(self, **kwargs):
        self.call("do_node_deploy", **kwargs)

    def undeploy(self):
        self.call("do_node_tear_down")

    def poll(self):
        """Run the driver's periodic tasks once, found in the way that the conductor finds them."""
        self.node.save()
        self.manager._collect_periodic_tasks(context.get_admin_context())
        for periodic, args, _ in self.manager._periodic_task_callables:
            if periodic.__module__.startswith("lostwax_ironic"):
                assert periodic._is_periodic
                periodic(*args)
        self.node.refresh()

    @property
    def phase(self):
        return self.node.driver_internal_info.get("lostwax_phase")


@pytest.fixture
def conductor(node, bmc, service):
    return Conductor(node)


@pytest.fixture
def booting(conductor):
    """A conductor whose node is powered on and waits for the hypervisor."""
    conductor.deploy()
    assert conductor.node.provision_state == states.DEPLOYWAIT, conductor.node.last_error
    return conductor


@pytest.fixture
def copying(booting, service):
    """A conductor whose node is active, with the copy still running."""
    service.boot_os()
    booting.poll()
    assert booting.node.provision_state == states.ACTIVE, booting.node.last_error
    return booting


@dataclass
class Web:
    """A web server on loopback: ``answers`` maps a path to a status and a body."""

    url: str = ""
    server: http.server.HTTPServer | None = None
    answers: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)

    def serve(self, path, body, status=200):
        self.answers[path] = (status, body)
        return self.url + path


@pytest.fixture
def web():
    web = Web()

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            web.requests.append(self)
            whatever_query = web.answers.get(self.path.partition("?")[0], (404, b""))
            status, body = web.answers.get(self.path, whatever_query)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        web.server, web.url = server, f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield web
        server.shutdown()
        thread.join()


@pytest.fixture
def send(node, service):
    """Return a function that sends the node's image, after changes to its ``instance_info``."""
    service.api.image.return_value = None
    service.api.upload_image.side_effect = lambda name, *_: client.Image(name, "ready")

    def send(**fields):
        node.instance_info = {**node.instance_info, **fields}
        return images.source_of(node, context.get_admin_context()).send(service.api)

    return send


@pytest.fixture
def local_image(node, tmp_path) -> Path:
    """Give the node a ``file://`` image without a checksum."""
    path = tmp_path / "images" / "disk.raw"
    path.write_bytes(b"a disk")
    node.instance_info = {"image_source": f"file://{path}"}
    return path
