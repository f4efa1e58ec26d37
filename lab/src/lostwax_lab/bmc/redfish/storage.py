"""Disk controllers, their drives, and RAID volumes."""

import flask
from werkzeug.exceptions import BadRequest, Conflict

from lostwax_lab.bmc.controller import Controller
from lostwax_lab.bmc.redfish import common, tasks
from lostwax_lab.bmc.redfish.common import SYSTEM, Json, Reply, link
from lostwax_lab.machine import raid
from lostwax_lab.machine.spec import Drive

routes = flask.Blueprint("storage", __name__, url_prefix=f"{SYSTEM}/Storage")

_PROTOCOLS = {"ahci": "SATA", "ide": "SATA", "nvme": "NVMe"}
_APPLY_TIME = "@Redfish.OperationApplyTime"
_IMMEDIATE, _ON_RESET = "Immediate", "OnReset"


def _controllers(node: Controller) -> dict[str, dict[str, Drive]]:
    found: dict[str, dict[str, Drive]] = {}
    for drive in node.spec.drives:
        found.setdefault(drive.disk.controller, {})[drive.name] = drive
    return found


def _drives(node: Controller, kind: str) -> dict[str, Drive]:
    return common.member(_controllers(node), kind)


def _volumes(node: Controller, kind: str) -> dict[str, raid.Volume]:
    drives = _drives(node, kind)
    with node.lock:
        return {volume.id: volume for volume in raid.load(node.spec) if volume.id in drives}


def _path(node: Controller, kind: str, *below: str) -> str:
    return "/".join([common.path(SYSTEM, node), "Storage", kind, *below])


@routes.get("")
def controllers(node: Controller) -> Json:
    return common.collection("Storage", _controllers(node))


@routes.get("/<kind>")
def controller(node: Controller, kind: str) -> Json:
    return common.resource(
        "Storage.v1_9_0",
        kind,
        Status=common.HEALTHY,
        StorageControllers=[{"MemberId": "0", "Name": kind, "SupportedRAIDTypes": [*raid.LEVELS]}],
        Drives=[link(_path(node, kind, "Drives", name)) for name in _drives(node, kind)],
        **common.links("Volumes"),
    )


@routes.get("/<kind>/Drives/<name>")
def drive(node: Controller, kind: str, name: str) -> Json:
    found = common.member(_drives(node, kind), name)
    within = [volume.id for volume in _volumes(node, kind).values() if name in volume.drives]
    return common.resource(
        "Drive.v1_11_0",
        name,
        Manufacturer="QEMU",
        SerialNumber=found.serial,
        CapacityBytes=found.disk.size,
        BlockSizeBytes=found.disk.sector_bytes,
        MediaType="SSD",
        Protocol=_PROTOCOLS.get(kind, "SAS"),
        Status=common.HEALTHY,
        Links={"Volumes": [link(_path(node, kind, "Volumes", each)) for each in within]},
    )


def _apply_times(node: Controller) -> list[str]:
    """A running node keeps the disks that it started with."""
    return [_ON_RESET] if node.powered else [_IMMEDIATE, _ON_RESET]


def _at_once(node: Controller) -> bool:
    offered = _apply_times(node)
    asked = common.choice(_APPLY_TIME, offered) if _APPLY_TIME in common.body() else offered[0]
    return asked == _IMMEDIATE


@routes.get("/<kind>/Volumes")
def volumes(node: Controller, kind: str) -> Json:
    support = {f"{_APPLY_TIME}Support": {"SupportedValues": _apply_times(node)}}
    return common.collection("Volume", _volumes(node, kind)) | support


def _posted_drives(node: Controller, kind: str) -> list[Drive]:
    drives = _drives(node, kind).values()
    known = [link(_path(node, kind, "Drives", drive.name)) for drive in drives]
    wanted = common.required("Drives", list, common.required("Links", dict))
    if any(each not in known for each in wanted):
        raise BadRequest(f"Links/Drives must link to drives of the {kind} controller")
    return [drive for drive, each in zip(drives, known, strict=True) if each in wanted]


@routes.post("/<kind>/Volumes")
def create(node: Controller, kind: str) -> Reply:
    level, size = common.required("RAIDType", str), common.optional("CapacityBytes", int)
    name, drives = common.optional("Name", str) or level, _posted_drives(node, kind)
    with node.lock:
        at_once = _at_once(node)
        task = node.pending.create_volume(
            volume := raid.plan(name, level, size, drives, node.pending.volumes())
        )
        if not at_once:
            return tasks.accepted(task)
        node.pending.apply()
    at = _path(node, kind, "Volumes", volume.id)
    return one_volume(node, kind, volume.id), 201, {"Location": at}


@routes.get("/<kind>/Volumes/<name>")
def one_volume(node: Controller, kind: str, name: str) -> Json:
    volume = common.member(_volumes(node, kind), name)
    return common.resource(
        "Volume.v1_5_0",
        volume.name,
        _path(node, kind, "Volumes", name),
        RAIDType=volume.level,
        CapacityBytes=volume.size,
        Status=common.HEALTHY,
        Links={"Drives": [link(_path(node, kind, "Drives", each)) for each in volume.drives]},
    )


@routes.delete("/<kind>/Volumes/<name>")
def delete(node: Controller, kind: str, name: str) -> Reply:
    with node.lock:
        volume, at_once = common.member(_volumes(node, kind), name), _at_once(node)
        if volume not in node.pending.volumes():
            raise Conflict("The volume goes at the node's next boot already")
        task = node.pending.delete_volume(volume)
        if not at_once:
            return tasks.accepted(task)
        node.pending.apply()
    return common.DONE
