"""A node's processors."""

import flask

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.redfish import common
from lostwax_lab.bmc.redfish.common import SYSTEM, Json

routes = flask.Blueprint("inventory", __name__)

_COLLECTION = f"{SYSTEM}/Processors"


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


@routes.get(_COLLECTION)
def processors(node: Controller) -> Json:
    return common.collection("Processor", _processors(node))


@routes.get(f"{_COLLECTION}/<name>")
def processor(node: Controller, name: str) -> Json:
    properties = common.member(_processors(node), name)
    return common.resource("Processor.v1_4_0", name, Status=common.HEALTHY, **properties)
