"""A node's NICs, whose addresses a client may change."""

import re

import flask
from werkzeug.exceptions import BadRequest

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.quirks import Quirk
from lostwax_lab.bmc.redfish import common
from lostwax_lab.bmc.redfish.common import SYSTEM, Json, Reply
from lostwax_lab.network import Nic

routes = flask.Blueprint("nics", __name__)

_COLLECTION = f"{SYSTEM}/EthernetInterfaces"
_SPEED_MBPS = 1000
_UNICAST = re.compile(r"[0-9a-f][02468ace](:[0-9a-f]{2}){5}")
_UNSET = "00:00:00:00:00:00"


def _nics(node: Controller) -> dict[str, Nic]:
    """By permanent address."""
    return {nic.mac: nic for nic in node.spec.nics}


@routes.get(_COLLECTION)
def interfaces(node: Controller) -> Json:
    return common.collection("EthernetInterface", _nics(node))


@routes.get(f"{_COLLECTION}/<name>")
def interface(node: Controller, name: str) -> Reply:
    nic = common.member(_nics(node), name)
    mac = node.spec.mac(nic)
    document = common.resource(
        "EthernetInterface.v1_4_0",
        name,
        Status=common.HEALTHY,
        MACAddress=mac,
        PermanentMACAddress=nic.mac,
        SpeedMbps=_SPEED_MBPS,
    )
    return document, {"ETag": f'"{common.etag(mac)}"'}


@routes.patch(f"{_COLLECTION}/<name>")
def set_address(node: Controller, name: str) -> Reply:
    """It shows at once, and the NIC has it from the next power-on."""
    nic = common.member(_nics(node), name)
    mac = common.only("MACAddress", str).lower().replace("-", ":")
    if Quirk.FIXED_MAC in node.quirks:
        raise BadRequest("MACAddress is read-only on this BMC")
    if not _UNICAST.fullmatch(mac) or mac == _UNSET:
        raise BadRequest("MACAddress must be a unicast address, such as 52:54:00:12:34:56")
    with node.lock:
        common.check_etag(node, node.spec.mac(nic))
        node.spec.set_mac(nic, mac)
    return common.DONE
