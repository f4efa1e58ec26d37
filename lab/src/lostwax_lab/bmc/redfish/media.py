"""The virtual CD. An image is fetched whole when it is inserted."""

import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import flask
from werkzeug.exceptions import NotFound

from lostwax_lab.bmc import download
from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.quirks import Quirk
from lostwax_lab.bmc.redfish import common
from lostwax_lab.bmc.redfish.common import MANAGER, ROOT, SYSTEM, Json, Reply
from lostwax_lab.machine.hardware import GIB

routes = flask.Blueprint("media", __name__)

_MAX_IMAGE_BYTES = 8 * GIB
_DRIVES = f"{ROOT}/<any(Systems, Managers):parent>/<node>/VirtualMedia"
_DRIVE = f"{_DRIVES}/<name>"


def _places(node: Controller) -> dict[str, str]:
    """The resources that the drive hangs under, and its id there."""
    if Quirk.MEDIA_UNDER_SYSTEMS in node.quirks:
        return {SYSTEM: "EXT1"}
    if Quirk.MEDIA_UNDER_MANAGERS in node.quirks:
        return {MANAGER: "2"}
    return {SYSTEM: "Cd", MANAGER: "Cd"}


def link_from(parent: str, node: Controller) -> Json:
    return common.links("VirtualMedia") if parent in _places(node) else {}


def _find(node: Controller, parent: str, name: str | None = None) -> str:
    found = _places(node).get(f"{ROOT}/{parent}/<node>")
    if not found or name not in (None, found):
        raise NotFound("The virtual CD is not here. Follow the links of the system and its manager")
    return found


@routes.get(_DRIVES)
def drives(node: Controller, parent: str) -> Json:
    return common.collection("VirtualMedia", [_find(node, parent)])


@routes.get(_DRIVE)
def drive(node: Controller, parent: str, name: str) -> Json:
    _find(node, parent, name)
    url = node.media_url or ""
    return common.resource(
        "VirtualMedia.v1_4_0",
        "Virtual CD",
        MediaTypes=["CD", "DVD"],
        Image=url,
        ImageName=urlsplit(url).path.rpartition("/")[2],
        Inserted=node.media is not None,
        ConnectedVia="URI" if url else "NotConnected",
        WriteProtected=True,
        VerifyCertificate=node.verify_certificate,
        Actions=common.action("VirtualMedia.InsertMedia", TransferProtocolType=download.PROTOCOLS)
        | common.action("VirtualMedia.EjectMedia"),
    )


@routes.patch(_DRIVE)
def configure(node: Controller, parent: str, name: str) -> Reply:
    _find(node, parent, name)
    node.verify_certificate = common.only("VerifyCertificate", bool)
    return common.DONE


@routes.post(f"{_DRIVE}/Actions/VirtualMedia.InsertMedia")
def insert(node: Controller, parent: str, name: str) -> Reply:
    _find(node, parent, name)
    url, login = common.required("Image", str), common.login("UserName")
    with tempfile.TemporaryDirectory(dir=node.spec.folder) as folder:
        draft = Path(folder) / "image"
        with draft.open("wb") as file:
            download.fetch(url, file, _MAX_IMAGE_BYTES, login, node.verify_certificate)
        with node.lock:
            node.set_media(str(draft.replace(node.spec.media).absolute()))
            node.media_url = url
    return common.DONE


@routes.post(f"{_DRIVE}/Actions/VirtualMedia.EjectMedia")
def eject(node: Controller, parent: str, name: str) -> Reply:
    _find(node, parent, name)
    with node.lock:
        node.set_media(None)
        node.media_url = None
        node.spec.media.unlink(missing_ok=True)
    return common.DONE
