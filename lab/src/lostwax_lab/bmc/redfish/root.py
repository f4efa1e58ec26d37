"""The service root, and each node's manager and chassis."""

from datetime import UTC, datetime
from importlib import metadata

import flask

from lostwax_lab.bmc import quirks
from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.redfish import common, media, sessions
from lostwax_lab.bmc.redfish.common import CHASSIS, MANAGER, ROOT, SYSTEM, Json, Reply, link, path

routes = flask.Blueprint("root", __name__)

VERSION = metadata.version("lostwax-lab")
"""The BMC's own firmware is this program."""

_KINDS = {"Systems": "ComputerSystem", "Managers": "Manager", "Chassis": "Chassis"}


@routes.get("/redfish")
def versions() -> Json:
    return {"v1": f"{ROOT}/"}


@routes.get(f"{ROOT}/")
def service_root() -> Json:
    return common.resource(
        "ServiceRoot.v1_5_0",
        "The BMC of the Lostwax lab",
        Id="RootService",
        RedfishVersion="1.11.0",
        Vendor="Lostwax",
        Tasks=link(f"{ROOT}/TaskService"),
        Links={"Sessions": link(sessions.SESSIONS)},
        **common.links(*_KINDS, "Registries", "SessionService", "UpdateService"),
    )


@routes.get(f"{ROOT}/<any({', '.join(_KINDS)}):name>")
def nodes(name: str) -> Json:
    return common.collection(_KINDS[name], common.rack().systems)


@routes.get(MANAGER)
def manager(node: Controller) -> Json:
    return common.resource(
        "Manager.v1_10_0",
        f"The BMC of {node.spec.name}",
        ManagerType="BMC",
        Model="lostwax-lab",
        UUID=node.spec.uuid,
        FirmwareVersion=VERSION,
        DateTime=datetime.now(UTC).isoformat(timespec="seconds"),
        DateTimeLocalOffset="+00:00",
        Status=common.HEALTHY,
        Links={
            "ManagerForServers": [link(path(SYSTEM, node))],
            "ManagerForChassis": [link(path(CHASSIS, node))],
        },
        Oem={"Lostwax": {"Quirks": sorted(node.quirks)}},
        **media.link_from(MANAGER, node),
    )


@routes.patch(MANAGER)
def set_quirks(node: Controller) -> Reply:
    ours = common.required("Lostwax", dict, common.only("Oem", dict))
    node.quirks = quirks.parse(common.required("Quirks", list, ours))
    return common.DONE


@routes.get(CHASSIS)
def chassis(node: Controller) -> Json:
    return common.resource(
        "Chassis.v1_14_0",
        node.spec.name,
        ChassisType="RackMount",
        UUID=node.spec.uuid,
        SerialNumber=node.spec.serial,
        Status=common.HEALTHY,
        Links={
            "ComputerSystems": [link(path(SYSTEM, node))],
            "ManagedBy": [link(path(MANAGER, node))],
        },
    )
