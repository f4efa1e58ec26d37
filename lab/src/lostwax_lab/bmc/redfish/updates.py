"""The inventory of firmware, and updates of the nodes' own."""

import io

import flask
from werkzeug.exceptions import BadRequest

from lostwax_lab.bmc import download
from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.pending import Task, TaskState
from lostwax_lab.bmc.redfish import common, root, sessions, tasks
from lostwax_lab.bmc.redfish.common import MANAGER, ROOT, SYSTEM, Json, Reply, link, path
from lostwax_lab.errors import LabError
from lostwax_lab.machine import firmware

routes = flask.Blueprint("updates", __name__)

_SERVICE = f"{ROOT}/UpdateService"
_INVENTORY = f"{_SERVICE}/FirmwareInventory"


@routes.get(_SERVICE)
def service() -> Json:
    return common.resource(
        "UpdateService.v1_8_0",
        "Firmware updates",
        ServiceEnabled=True,
        Status=common.HEALTHY,
        Actions=common.action("UpdateService.SimpleUpdate", TransferProtocol=download.PROTOCOLS),
        **common.links("FirmwareInventory"),
    )


@routes.get(_INVENTORY)
def inventory() -> Json:
    names = (f"{part}.{node}" for node in common.rack().systems for part in ("BIOS", "BMC"))
    return common.collection("SoftwareInventory", names)


@routes.get(f"{_INVENTORY}/<any(BIOS, BMC):part>.<node>")
def component(node: Controller, part: str) -> Json:
    is_bios = part == "BIOS"
    return common.resource(
        "SoftwareInventory.v1_3_0",
        f"{part} of {node.spec.name}",
        Version=firmware.version(node.spec) if is_bios else root.VERSION,
        Updateable=is_bios,
        RelatedItem=[link(path(SYSTEM if is_bios else MANAGER, node))],
        Status=common.HEALTHY,
    )


def _target() -> Controller:
    """One service answers for the rack. Without Targets, a node's own login picks it."""
    nodes = common.rack().controllers()
    if targets := common.optional("Targets", list):
        places = (SYSTEM, f"{_INVENTORY}/BIOS.<node>")
        nodes = [node for node in nodes if targets in ([path(each, node)] for each in places)]
    elif login := sessions.presented():
        nodes = [node for node in nodes if node.spec.bmc_login == login] or nodes
    if len(nodes) != 1:
        raise BadRequest("Targets must name one system, or its BIOS in the firmware inventory")
    return sessions.admitted(nodes[0])


@routes.post(f"{_SERVICE}/Actions/UpdateService.SimpleUpdate")
def update() -> Reply:
    """The image is checked before the answer, so that a reset right after it finds it staged."""
    node, url, file = _target(), common.required("ImageURI", str), io.BytesIO()
    try:
        download.fetch(url, file, firmware.MAX_IMAGE_BYTES, common.login("Username"))
        image = file.getvalue()
        version = firmware.verify(image, node.spec.hardware)
    except LabError as error:
        failed = Task("Update the BIOS", TaskState.FAILED, str(error))
        return tasks.accepted(node.pending.remember(failed))
    with node.lock:
        name = f"Update the BIOS to {version}"
        return tasks.accepted(node.pending.schedule(name, lambda: firmware.flash(node.spec, image)))
