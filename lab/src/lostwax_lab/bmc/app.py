"""The Flask application of sushy-tools, fitted with our driver and a faithful boot override."""

import copy
from collections import UserDict
from collections.abc import Callable

import flask
from sushy_tools import error
from sushy_tools.emulator import main as emulator
from sushy_tools.emulator import memoize

from lostwax_lab.bmc.driver import QemuDriver
from lostwax_lab.paths import StateDir

View = Callable[[str], flask.Response]


class _MemoryTable(UserDict[object, object]):
    """Replaces the SQLite tables of sushy-tools, which cost each request a disk sync.

    Like them it stores copies: sushy-tools starts every node's CD drive from one dictionary.
    """

    def __setitem__(self, key: object, value: object) -> None:
        super().__setitem__(key, copy.deepcopy(value))


def _with_override(stock: View, driver: QemuDriver) -> View:
    """The stock resource ignores BootSourceOverrideEnabled, and calls every override continuous."""

    def system_resource(identity: str) -> flask.Response:
        controller = driver.controller(identity)
        if flask.request.method != "PATCH":
            system = stock(identity).get_json()
            return flask.jsonify(system | {"Boot": controller.override.as_redfish()})
        patch = flask.request.get_json()
        if not isinstance(patch, dict) or not isinstance(patch.get("Boot"), dict):
            raise error.BadRequest("Only the Boot object can be changed")
        try:
            controller.set_override(controller.override.patched(patch["Boot"]))
        except ValueError as cause:
            raise error.BadRequest(str(cause)) from cause
        return flask.Response(status=204)

    return system_resource


def create(state: StateDir) -> flask.Flask:
    """Call it once in a process: the application of sushy-tools is a global."""
    driver = QemuDriver(state)
    # sushy-tools picks from a fixed list of drivers, and has no entry point for another.
    emulator.Application.systems = driver
    memoize.PersistentDict = _MemoryTable
    app: flask.Flask = emulator.app
    app.config.update(
        SUSHY_EMULATOR_VMEDIA_DEVICES={"Cd": {"Name": "Virtual CD", "MediaTypes": ["CD", "DVD"]}},
    )
    app.view_functions["system_resource"] = _with_override(emulator.system_resource, driver)
    return app
