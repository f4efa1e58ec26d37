"""A node's processors and NICs."""

import flask

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.redfish import common
from lostwax_lab.bmc.redfish.common import SYSTEM, Json

routes = flask.Blueprint("inventory", __name__)

_SPEED_MBPS = 1000


def _processors(node: Controller) -> dict[str, Json]:
    hardware = node.spec.hardware
    processor = {
        "ProcessorType": "CPU",
        "ProcessorArchitecture": "x86",
        "InstructionSet": "x86-64",
        "Model": hardware.cpu_model.partition(",")[0],
        "TotalCores": hardware.cpus,
        "TotalThreads": hardware.cpus,
    }
    return {"CPU": processor}


def _nics(node: Controller) -> dict[str, Json]:
    return {
        nic["id"]: {
            "MACAddress": nic["mac"],
            "PermanentMACAddress": nic["mac"],
            "SpeedMbps": _SPEED_MBPS,
        }
        for nic in common.rack().get_nics(node.spec.uuid)
    }


_PARTS = {"Processor": _processors, "EthernetInterface": _nics}
_COLLECTION = f"{SYSTEM}/<any({', '.join(_PARTS)}):kind>s"


@routes.get(_COLLECTION)
def parts(node: Controller, kind: str) -> Json:
    return common.collection(kind, _PARTS[kind](node))


@routes.get(f"{_COLLECTION}/<name>")
def part(node: Controller, kind: str, name: str) -> Json:
    properties = common.member(_PARTS[kind](node), name)
    return common.resource(f"{kind}.v1_4_0", name, Status=common.HEALTHY, **properties)
