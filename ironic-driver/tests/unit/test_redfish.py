"""The driver and the real sushy against BMCs with quirks, over HTTP."""

import hashlib
import http.server
import json
import logging
import threading
from unittest import mock

import pytest
from ironic.common import states
from ironic.drivers.modules.redfish import utils as redfish_utils

ROOT = "/redfish/v1"
SYSTEM = f"{ROOT}/Systems/blade.7"
PENDING = f"{SYSTEM}/SD"
MANAGER = f"{ROOT}/Managers/iLO"
TARGET, ENABLED = "BootSourceOverrideTarget", "BootSourceOverrideEnabled"


def link(path):
    return {"@odata.id": path}


class Redfish:
    """A BMC whose attributes are its quirks."""

    manufacturer = "Test"
    etag_in = None
    """Where it shows the ETag that it then demands: ``header`` or ``body``."""
    lost_races = 0
    """So many PATCHes find that the ETag has just changed."""
    has_managers = True
    has_pending_object = False
    slow_polls = 0
    """For so many reads after a power-off, the state is ``slow_state``."""
    slow_state = "PoweringOff"
    failing_inserts = ()
    """The statuses with which it answers the next InsertMedia requests."""

    def __init__(self):
        self.power, self.version, self.polls_left = "Off", 0, 0
        self.boot = {TARGET: "None", ENABLED: "Disabled", "HttpBootUri": None}
        self.boot["BootSourceOverrideMode"] = "UEFI"
        self.boot[f"{TARGET}@Redfish.AllowableValues"] = ["Cd", "UsbCd", "Hdd", "UefiHttp"]
        self.pending = {TARGET: None, ENABLED: None}
        self.apply = self.boot.update
        self.drives = {f"{MANAGER}/Media": {"2": ["CD"]}}
        self.discs, self.requests, self.started_with = {}, [], []

    def get(self, path):
        folder, _, name = path.rpartition("/")
        if path == ROOT:
            return {"RedfishVersion": "1.15.0", "Systems": link(f"{ROOT}/Systems")}
        if path == SYSTEM:
            return self._system()
        if path == PENDING:
            return {"Boot": self.pending}
        if path == MANAGER:
            return self._media_link(MANAGER)
        if path in self.drives:
            return {"Members": [link(f"{path}/{each}") for each in self.drives[path]]}
        actions = {f"#VirtualMedia.{verb}Media": f"{path}/{verb}" for verb in ("Insert", "Eject")}
        return {
            "MediaTypes": self.drives[folder][name],
            "Image": self.discs.get(path),
            "Inserted": path in self.discs,
            "Actions": {action: {"target": target} for action, target in actions.items()},
        }

    def _media_link(self, owner):
        return {"VirtualMedia": link(f"{owner}/Media")} if f"{owner}/Media" in self.drives else {}

    def _system(self):
        self.polls_left = max(self.polls_left - 1, 0)
        settings = {"@Redfish.Settings": {"SettingsObject": link(PENDING)}}
        return {
            "Manufacturer": self.manufacturer,
            "PowerState": self.slow_state if self.polls_left else self.power,
            "Boot": self.boot,
            "Actions": {"#ComputerSystem.Reset": {"target": f"{SYSTEM}/Reset"}},
            "Links": {"ManagedBy": [link(MANAGER)]} if self.has_managers else {},
            **({"@odata.etag": self.etag} if self.etag_in == "body" else {}),
            **(settings if self.has_pending_object else {}),
            **self._media_link(SYSTEM),
        }

    @property
    def etag(self):
        return f'"{self.version}"'

    def patch(self, path, body, etag):
        if self.lost_races:
            self.lost_races, self.version = self.lost_races - 1, self.version + 1
        if self.etag_in and etag != self.etag:
            return 412 if etag else 428
        self.version += 1
        (self.pending.update if path == PENDING else self.apply)(body["Boot"])
        return 204

    def post(self, path, body):
        drive, _, verb = path.rpartition("/")
        if verb == "Insert":
            if self.failing_inserts:
                status, *self.failing_inserts = self.failing_inserts
                return status
            self.discs[drive] = body["Image"]
        elif verb == "Eject":
            del self.discs[drive]
        elif body["ResetType"] == "ForceOff":
            self.power, self.polls_left = "Off", self.slow_polls
        elif not self.polls_left:  # While it powers off, it loses the request without a word.
            self.power = "On"
            self.started_with.append((self.boot[TARGET], self.boot[ENABLED]))
        return 204


@pytest.fixture
def bmc(node, monkeypatch):
    bmc = Redfish()

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.rstrip("/")
            sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            bmc.requests.append((self.command, path))
            if self.command == "GET":
                name = path.rpartition("/")[2]
                status, body = 200, {"Id": name, "Name": name, **bmc.get(path)}
            else:
                is_post, etag = self.command == "POST", self.headers["If-Match"]
                status = bmc.post(path, sent) if is_post else bmc.patch(path, sent, etag)
                body = {"error": {"code": "Base.1.0.GeneralError", "message": f"No: {sent}"}}
            self.send_response(status)
            if bmc.etag_in == "header":
                self.send_header("ETag", bmc.etag)
            self.end_headers()
            if status != 204:
                self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_PATCH = answer

    with (
        http.server.HTTPServer(("127.0.0.1", 0), Handler) as server,
        mock.patch.object(hashlib, "pbkdf2_hmac", autospec=True) as bmc.password_hash,
    ):
        bmc.password_hash.side_effect = lambda _name, password, *_: password
        monkeypatch.setattr(redfish_utils.SessionCache, "_sessions", {})
        node.driver_info = {
            "redfish_address": f"http://127.0.0.1:{server.server_port}",
            "redfish_system_id": SYSTEM,
            "redfish_auth_type": "basic",
        }
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield bmc
        server.shutdown()
        thread.join()


def deploy(conductor):
    conductor.deploy()
    assert conductor.node.provision_state == states.DEPLOYWAIT, conductor.node.last_error


def failure(conductor, bmc):
    conductor.deploy()
    assert conductor.node.provision_state == states.DEPLOYFAIL
    assert not bmc.started_with
    return conductor.node.last_error


def finish(conductor, service):
    service.boot_os()
    conductor.poll()
    service.complete()
    conductor.poll()
    assert conductor.phase == "complete", conductor.node.last_error


def test_a_known_bmc_costs_no_password_hash_and_three_changes(conductor, bmc):
    conductor.call("change_node_power_state", states.POWER_OFF)
    bmc.password_hash.reset_mock()
    deploy(conductor)

    bmc.password_hash.assert_not_called()
    assert [request for request in bmc.requests if request[0] != "GET"] == [
        ("POST", f"{MANAGER}/Media/2/Insert"),
        ("PATCH", SYSTEM),
        ("POST", f"{SYSTEM}/Reset"),
    ]


@pytest.mark.parametrize("cache_size", [0, 10])
def test_a_session_outlives_neither_its_password_nor_ironics_cache(
    conductor, bmc, configure, cache_size
):
    configure("redfish", connection_cache_size=cache_size)
    node = conductor.node
    for password in ("old", "new" if cache_size else "old"):
        node.driver_info = {**node.driver_info, "redfish_password": password}
        conductor.call("change_node_power_state", states.POWER_OFF)
    assert bmc.requests.count(("GET", ROOT)) == 2


@pytest.mark.parametrize(("where", "lost_races"), [("header", 0), ("body", 0), ("header", 1)])
def test_a_bmc_that_demands_the_etag_gets_it(conductor, bmc, service, where, lost_races):
    bmc.etag_in, bmc.lost_races = where, lost_races
    deploy(conductor)
    assert bmc.started_with == [("Cd", "Continuous")]
    finish(conductor, service)
    assert bmc.boot[TARGET] == "Hdd"


@pytest.mark.parametrize(
    ("instead", "reported"),
    [
        ({TARGET: "None"}, "no override"),
        ({ENABLED: "Disabled"}, "no override"),
        ({ENABLED: "Once"}, "cdrom once"),
        ({TARGET: "Hdd"}, "disk at every start"),
        ({"BootSourceOverrideMode": "Legacy"}, "the legacy boot mode"),
    ],
)
def test_an_override_that_is_not_applied_as_asked_is_named(conductor, bmc, instead, reported):
    bmc.apply = lambda boot: bmc.boot.update(boot | instead)
    assert f"but reports {reported}" in failure(conductor, bmc)


def test_an_override_that_shows_late_is_waited_for(conductor, bmc, configure):
    configure("lostwax", boot_override_timeout=60)
    asked, get = [], bmc.get

    def get_late(path):
        if len(asked) == 2 and bmc.requests[-3:] == [("GET", SYSTEM)] * 3:
            bmc.boot.update(asked[-1])
        return get(path)

    bmc.apply, bmc.get = asked.append, get_late
    deploy(conductor)
    assert bmc.started_with == [("Cd", "Continuous")]


def test_a_vendors_workaround_in_ironic_is_used(conductor, bmc):
    conductor.node.properties = {"vendor": "AMI"}
    bmc.apply = lambda boot: bmc.boot.update(boot if "BootSourceOverrideMode" in boot else {})
    deploy(conductor)
    assert bmc.started_with == [("Cd", "Continuous")]


def test_supermicros_name_for_the_cd_is_understood(conductor, bmc):
    bmc.manufacturer = "Supermicro"
    deploy(conductor)
    assert bmc.started_with == [("UsbCd", "Continuous")]


def test_an_override_in_the_pending_settings_counts(conductor, bmc):
    bmc.has_pending_object = True
    deploy(conductor)
    assert bmc.pending == {TARGET: "Cd", ENABLED: "Continuous"}


def test_an_earlier_one_time_device_is_not_restored_over_ours(conductor, bmc):
    conductor.node.set_driver_internal_info("redfish_boot_device", "disk")
    deploy(conductor)
    assert bmc.started_with == [("Cd", "Continuous")]


def test_a_boot_url_that_is_not_kept_is_neither_shown_nor_stored(conductor, bmc, caplog):
    caplog.set_level(logging.DEBUG)
    conductor.node.boot_interface = "lostwax-https"
    asked = []

    def cut_short(boot):
        asked.append(boot["HttpBootUri"])
        bmc.boot.update(boot, HttpBootUri=boot["HttpBootUri"][:40])

    bmc.apply = cut_short
    assert "another HttpBootUri" in failure(conductor, bmc)
    assert len(asked) == 2
    assert "-***.iso" in caplog.text
    assert asked[0][-36:] not in caplog.text + str(conductor.node.as_dict())


@pytest.mark.parametrize("slow_state", ["On", "PoweringOff"])
def test_a_slow_power_off_is_waited_out(conductor, bmc, slow_state):
    bmc.power, bmc.slow_polls, bmc.slow_state = "On", 3, slow_state
    deploy(conductor)
    conductor.call("change_node_power_state", states.REBOOT)
    assert conductor.node.last_error is None
    assert bmc.started_with == [("Cd", "Continuous")] * 2


def test_the_stock_power_interface_does_not_take_powering_off_for_off(conductor, bmc):
    conductor.node.power_interface = "redfish"
    bmc.polls_left = 4
    with mock.patch("ironic.conductor.utils.node_wait_for_power_state", autospec=True):
        deploy(conductor)
    assert bmc.started_with == [("Cd", "Continuous")]


def test_a_power_off_has_a_deadline(conductor, bmc, configure):
    configure("lostwax", power_off_timeout=1)
    bmc.power, bmc.slow_polls = "On", 1000
    conductor.call("change_node_power_state", states.POWER_OFF)
    assert "not off after 1 s" in conductor.node.last_error
    assert "[lostwax]power_off_timeout" in conductor.node.last_error


@pytest.mark.parametrize(
    ("drives", "has_managers", "used"),
    [
        ({SYSTEM: {"USB1": ["USBStick"], "EXT1": ["DVD"]}}, False, f"{SYSTEM}/Media/EXT1"),
        ({SYSTEM: {"1": ["CD"]}, MANAGER: {"1": ["CD"]}}, True, f"{SYSTEM}/Media/1"),
        ({SYSTEM: {"1": ["Floppy"]}, MANAGER: {"CD1": ["CD"]}}, True, f"{MANAGER}/Media/CD1"),
    ],
)
def test_the_drive_is_found_by_links(conductor, bmc, service, drives, has_managers, used):
    bmc.drives = {f"{owner}/Media": members for owner, members in drives.items()}
    bmc.has_managers = has_managers
    deploy(conductor)
    assert list(bmc.discs) == [used]
    finish(conductor, service)
    assert not bmc.discs


def test_a_drive_that_refuses_is_passed_over_and_other_discs_go(conductor, bmc):
    bmc.drives = {f"{MANAGER}/Media": {name: ["CD"] for name in "123"}}
    bmc.discs[f"{MANAGER}/Media/3"] = "http://images.test/agent.iso"
    bmc.failing_inserts = [400]
    deploy(conductor)
    assert list(bmc.discs) == [f"{MANAGER}/Media/2"]


def test_a_busy_drive_is_tried_again(conductor, bmc):
    bmc.failing_inserts = [500]
    deploy(conductor)
    assert bmc.discs


def test_a_bmc_without_a_drive_says_so(conductor, bmc):
    bmc.drives = {}
    assert "no virtual CD or DVD drive" in failure(conductor, bmc)


def test_a_refused_take_over_keeps_the_old_disc_and_the_url_secret(copying, bmc, task, configure):
    discs = dict(bmc.discs)
    configure("deploy", http_url="http://unreachable.test")
    bmc.failing_inserts = [400]
    with pytest.raises(Exception, match=r"unreachable\.test/lostwax/[-\w]+-\*\*\*\.iso"):
        task.driver.boot.take_over_hypervisor(task)
    assert bmc.discs == discs
