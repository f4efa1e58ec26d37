"""A node as a computer system: its power and its boot override."""

import hashlib

import flask
from werkzeug.exceptions import BadRequest, PreconditionFailed, PreconditionRequired

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.driver import RESETS
from lostwax_lab.bmc.quirks import Quirk
from lostwax_lab.bmc.redfish import common, media
from lostwax_lab.bmc.redfish.common import CHASSIS, MANAGER, SYSTEM, Reply, link, path
from lostwax_lab.machine import firmware

routes = flask.Blueprint("systems", __name__)


def _etag(node: Controller) -> str:
    """Of what a PATCH can change."""
    return hashlib.sha256(repr(node.override).encode()).hexdigest()[:16]


@routes.get(SYSTEM)
def system(node: Controller) -> Reply:
    spec, hardware = node.spec, node.spec.hardware
    document = common.resource(
        "ComputerSystem.v1_13_0",
        spec.name,
        path(SYSTEM, node),
        UUID=spec.uuid,
        SystemType="Physical",
        Manufacturer="QEMU",
        Model=hardware.chipset,
        SerialNumber=spec.serial,
        BiosVersion=firmware.version(spec),
        Status=common.HEALTHY,
        PowerState="On" if node.powered else "Off",
        Boot=node.override.as_redfish(hardware.network_boot),
        ProcessorSummary={"Count": hardware.cpus},
        MemorySummary={"TotalSystemMemoryGiB": hardware.memory_mib / 1024},
        Links={"Chassis": [link(path(CHASSIS, node))], "ManagedBy": [link(path(MANAGER, node))]},
        Actions=common.action("ComputerSystem.Reset", ResetType=RESETS),
        **common.links("Bios", "EthernetInterfaces", "Processors", "SecureBoot", "Storage"),
        **media.link_from(SYSTEM, node),
    )
    return document, {"ETag": f'"{_etag(node)}"'}


@routes.patch(SYSTEM)
def set_override(node: Controller) -> Reply:
    boot, expected = common.only("Boot", dict), flask.request.if_match
    with node.lock:
        if not expected and Quirk.REQUIRE_ETAG in node.quirks:
            raise PreconditionRequired("Send the system's ETag in If-Match")
        if expected and not expected.contains(_etag(node)):
            raise PreconditionFailed("The override has changed since that ETag. Read it again")
        try:
            node.request_override(node.override.patched(boot, node.spec.hardware.network_boot))
        except ValueError as cause:
            raise BadRequest(str(cause)) from cause
    return common.DONE


@routes.post(f"{SYSTEM}/Actions/ComputerSystem.Reset")
def reset(node: Controller) -> Reply:
    common.rack().set_power_state(node.spec.uuid, common.required("ResetType", str))
    return common.DONE
