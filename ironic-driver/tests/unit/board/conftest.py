"""A base server in memory, behind the real sushy, and a node for its one slot."""

import hashlib
import itertools
import json
from unittest import mock

import pytest
import requests
import sushy.connector
from ironic.common import driver_factory
from ironic.drivers import base as driver_base

URL = "https://base.test"
SYSTEM = "/redfish/v1/Systems/board-0"
VOLUMES = "/redfish/v1/Storage/pool/Volumes"
GIB = 2**30


class Refusal(Exception):
    """Has a status and a message."""


class Base(requests.adapters.BaseAdapter):
    """A deleted volume takes ``erase_looks`` looks to go."""

    url = URL

    def __init__(self):
        self.volumes, self.pool, self.sharers = {}, "pool-0", [self]
        self.attached = self.trouble = self.loses_answer_to = None
        self.is_on = self.is_down = self.is_full = False
        self.erase_looks = 0
        self.default_bytes = 4 * GIB
        self.mac = self.permanent_mac = "52:54:00:4e:00:20"
        self._ids = (f"{number:032x}" for number in itertools.count(1))

    def join(self, other):
        """Share the other's pool."""
        self.volumes, self.pool, self.sharers = other.volumes, other.pool, other.sharers
        self.sharers.append(self)

    def add_volume(self, name="left over", size=GIB, config=None, modules=None):
        self.attached = next(self._ids)
        self.volumes[self.attached] = {"name": name, "bytes": size, "config": config}
        self.volume["modules"] = modules or {}
        return self.attached

    @property
    def volume(self):
        return self.volumes[self.attached]

    def close(self):
        pass

    def send(self, request, **_):
        if self.is_down:
            raise requests.ConnectionError("Connection refused")
        response = requests.Response()
        response.status_code, response.request = 200, request
        try:
            body = self._answer(request.method, request.path_url, json.loads(request.body or "{}"))
        except Refusal as refusal:
            response.status_code, message = refusal.args
            body = {"error": {"message": message}}
        if request.method == self.loses_answer_to:
            self.loses_answer_to = None
            raise requests.ConnectionError("Connection reset")
        response._content = json.dumps(body).encode()
        return response

    def _answer(self, method, path, body):
        match method, path.removeprefix("/redfish/v1").strip("/").split("/"):
            case "GET", [""]:
                return {"Id": "root", "Name": "root", "Product": "lostwax-board"}
            case "GET", ["Chassis", "base"]:
                return {"Name": "base-0", "Links": {"ComputerSystems": [{"@odata.id": SYSTEM}]}}
            case "GET", ["Systems", "board-0"]:
                return self._system()
            case "PATCH", ["Systems", "board-0"]:
                self._attach(body["Oem"]["Lostwax"]["Volume"])
                return self._system()
            case "POST", [*_, "ComputerSystem.Reset"]:
                self.is_on = body["ResetType"] == "On"
                return {}
            case _, [*_, "nic"]:
                mac = body.get("MACAddress", self.mac)
                self._require(mac == self.mac or not self.is_on, 409, "board-0 is on")
                self.mac = mac
                addresses = {"MACAddress": self.mac, "PermanentMACAddress": self.permanent_mac}
                return addresses | {"Oem": {"Lostwax": {"SwitchPort": "tap0"}}}
            case "POST", [*_, "Volumes"]:
                return self._volume(self._create(body))
            case "GET", [*_, "Volumes", id_]:
                return self._volume(id_)
            case "PATCH", [*_, "Volumes", id_]:
                self._require(not self.is_full, 507, "the pool has 0 B left")
                self._set_modules(id_, body)
                return self._volume(id_)
            case "DELETE", [*_, "Volumes", id_] if id_ in self.volumes:
                self._require(not self.is_on, 409, "board-0 is on")
                self._require(self._holder(id_) in (None, self), 409, "it is attached elsewhere")
                self.attached = None
                self.volumes[id_].setdefault("erasing", self.erase_looks)
                return {}
        raise Refusal(404, f"there is nothing at {path}")

    def _require(self, condition, status, message):
        if not condition:
            raise Refusal(status, message)

    def _holder(self, id_):
        return next((each for each in self.sharers if each.attached == id_), None)

    def _attach(self, link):
        id_ = link and link["@odata.id"].rpartition("/")[2]
        if id_ != self.attached:
            self._require(not (self.is_on or (id_ and self.attached)), 409, "board-0 is in use")
            self._require(not id_ or id_ in self.volumes, 404, "the pool has no such volume")
            self._require(not (id_ and self._holder(id_)), 409, "it is attached elsewhere")
            self.attached = id_

    def _create(self, body):
        self._require(not (self.attached or self.is_on), 409, "board-0 is in use")
        self._require(not self.is_full, 507, "the pool has 0 B left")
        config = body["Oem"]["Lostwax"]["BootConfig"]
        id_ = self.add_volume(body["Name"], body["CapacityBytes"], config)
        self._set_modules(id_, body)
        return id_

    def _set_modules(self, id_, body):
        modules = self.volumes[id_]["modules"] | body["Oem"]["Lostwax"].get("Modules", {})
        self.volumes[id_]["modules"] = {name: each for name, each in modules.items() if each}

    def _volume(self, id_):
        if self.volumes.get(id_, {}).get("erasing") == 0:
            del self.volumes[id_]
        self._require(id_ in self.volumes, 404, "the pool has no such volume")
        volume = self.volumes[id_]
        operations = ["Fill"] if volume["config"] else []
        if "erasing" in volume:
            volume["erasing"] -= 1
            operations = ["Erase"]
        more = {"IsShared": volume.get("is_shared", True), "Modules": volume["modules"]}
        holder = {"@odata.id": SYSTEM} if id_ == self.attached else None
        return {
            "Id": id_,
            "Name": volume["name"],
            "CapacityBytes": volume["bytes"],
            "Operations": [{"OperationName": name} for name in operations],
            "Oem": {"Lostwax": {"IsAttached": bool(self._holder(id_)), "System": holder} | more},
        }

    def _system(self):
        reset = {
            "target": f"{SYSTEM}/Actions/ComputerSystem.Reset",
            "ResetType@Redfish.AllowableValues": ["On", "ForceOff", "GracefulShutdown"],
        }
        ours = {
            "Volume": self.attached and {"@odata.id": f"{VOLUMES}/{self.attached}"},
            "VolumeBytes": self.default_bytes,
            "Pool": self.pool,
        }
        return {
            "@odata.id": SYSTEM,
            "Id": "board-0",
            "Name": "board-0",
            "UUID": "5107b0a2-0000-8000-8000-000000000000",
            "SystemType": "Physical",
            "PowerState": "On" if self.is_on else "Off",
            "ProcessorSummary": {"LogicalProcessorCount": 2},
            "MemorySummary": {"TotalSystemMemoryGiB": 0.25},
            "Status": {"Conditions": [{"Message": self.trouble}]} if self.trouble else {},
            "Boot": {"BootSourceOverrideMode": "UEFI"},
            "Actions": {"#ComputerSystem.Reset": reset},
            "Oem": {"Lostwax": ours},
        }


@pytest.fixture
def base(configure):
    base = Base()
    configure("redfish", connection_attempts=1)
    with (
        mock.patch.object(requests.Session, "get_adapter", autospec=True, return_value=base),
        # sushy pauses before it repeats a request.
        mock.patch.object(sushy.connector, "time", autospec=True),
        # Ironic spends a third of a second on this at each look-up of a session.
        mock.patch.object(hashlib, "pbkdf2_hmac", autospec=True, return_value=b"hash"),
    ):
        yield base


@pytest.fixture
def bmc(base):
    return base


@pytest.fixture
def node(node):
    node.driver = "lostwax-board"
    node.driver_info = {
        "redfish_address": URL,
        "redfish_system_id": SYSTEM,
        "redfish_username": "ironic",
        "redfish_password": "sesame",
        "redfish_auth_type": "basic",
    }
    for kind in driver_base.ALL_INTERFACES:
        setattr(node, f"{kind}_interface", None)
    driver_factory.check_and_update_node_interfaces(node)
    node.save()
    return node
