"""A node as a computer system: its power and its boot override."""

import flask
from werkzeug.exceptions import BadRequest

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.driver import RESETS
from lostwax_lab.bmc.redfish import common, media
from lostwax_lab.bmc.redfish.common import CHASSIS, MANAGER, SYSTEM, Reply, link, path
from lostwax_lab.machine import firmware

routes = flask.Blueprint("systems", __name__)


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
    return document, {"ETag": f'"{common.etag(node.override)}"'}


@routes.patch(SYSTEM)
def set_override(node: Controller) -> Reply:
    boot = common.only("Boot", dict)
    with node.lock:
        common.check_etag(node, node.override)
        try:
            node.request_override(node.override.patched(boot, node.spec.hardware.network_boot))
        except ValueError as cause:
            raise BadRequest(str(cause)) from cause
    return common.DONE


@routes.post(f"{SYSTEM}/Actions/ComputerSystem.Reset")
def reset(node: Controller) -> Reply:
    common.rack().set_power_state(node.spec.uuid, common.required("ResetType", str))
    return common.DONE
