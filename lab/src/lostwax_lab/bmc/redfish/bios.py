"""The firmware's settings, those that wait for the next boot, and their registry."""

import flask

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.redfish import common
from lostwax_lab.bmc.redfish.common import ROOT, SYSTEM, Json, Reply
from lostwax_lab.machine import bios

routes = flask.Blueprint("bios", __name__)

_SCHEMA = "Bios.v1_1_0"
_BIOS = f"{SYSTEM}/Bios"
_REGISTRY_ID = "BiosAttributeRegistry.v1_0_0"
_REGISTRY_FILE = f"{ROOT}/Registries/{_REGISTRY_ID}"


@routes.get(_BIOS)
def current(node: Controller) -> Json:
    with node.lock:
        values = bios.load(node.spec)
    settings = {
        "SettingsObject": common.link(common.here("Settings")),
        "SupportedApplyTimes": ["OnReset"],
    }
    return common.resource(
        _SCHEMA,
        "BIOS settings",
        AttributeRegistry=_REGISTRY_ID,
        Attributes=values,
        Actions=common.action("Bios.ResetBios"),
    ) | {"@Redfish.Settings": settings}


@routes.get(f"{_BIOS}/Settings")
def pending(node: Controller) -> Json:
    return common.resource(_SCHEMA, "Pending BIOS settings", Attributes=node.pending.bios)


def _stage(node: Controller, values: bios.Values) -> Reply:
    with node.lock:
        node.pending.bios = node.pending.bios | values
    return common.DONE


@routes.patch(f"{_BIOS}/Settings")
def change(node: Controller) -> Reply:
    values = common.only("Attributes", dict)
    bios.check(values)
    return _stage(node, values)


@routes.post(f"{_BIOS}/Actions/Bios.ResetBios")
def reset(node: Controller) -> Reply:
    return _stage(node, bios.DEFAULTS)


@routes.get(f"{ROOT}/Registries")
def registries() -> Json:
    return common.collection("MessageRegistryFile", [_REGISTRY_ID])


@routes.get(_REGISTRY_FILE)
def registry_file() -> Json:
    return common.resource(
        "MessageRegistryFile.v1_1_0",
        "Where the registry of BIOS settings is",
        Registry=_REGISTRY_ID,
        Languages=["en"],
        Location=[{"Language": "en", "Uri": common.here("en")}],
    )


def _entry(setting: bios.Setting) -> Json:
    choices = {"Type": "Enumeration", "Value": [{"ValueName": each} for each in setting.choices]}
    return {
        "AttributeName": setting.name,
        "HelpText": setting.help,
        "DefaultValue": setting.default,
        "ReadOnly": False,
        "ResetRequired": True,
        **(choices if setting.choices else {"Type": "String", "MaxLength": bios.MAX_TEXT}),
    }


@routes.get(f"{_REGISTRY_FILE}/en")
def registry() -> Json:
    return common.resource(
        "AttributeRegistry.v1_3_0",
        "The registry of BIOS settings",
        Id=_REGISTRY_ID,
        Language="en",
        OwningEntity="Lostwax",
        RegistryVersion="1.0.0",
        RegistryEntries={"Attributes": [_entry(each) for each in bios.SETTINGS.values()]},
    )
