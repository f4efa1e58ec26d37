"""Check a request to move a board's instance, and a slot that is to have it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.redfish import utils as redfish_utils

from lostwax_ironic import names, network_ports, request
from lostwax_ironic.board import boot, server
from lostwax_ironic.errors import Refused
from lostwax_ironic.journal import Entry, Kind, Nic
from lostwax_ironic.transfer import admission, suitability

_POOL = "lostwax_pool"


def admit(task: TaskManager, entry: Entry, args: Mapping[str, Any]) -> Entry:
    """Return the journal that carries out the step's arguments, or raise why not."""
    entry = admission.with_options(task, entry, args)
    if entry.kind is not Kind.MIGRATION:
        raise Refused(
            problem=f"A board runs no hypervisor, so there is no {entry.kind} of one",
            cure="use a node of the hardware type lostwax",
        )
    if not entry.cold:
        raise Refused(
            problem="A board runs no hypervisor, so its instance cannot migrate live",
            cure="use --cold, which shuts it down",
        )
    _check_record(task)
    admission.check_whole(task.node)
    slot = server.Slot(task.node)
    volume = _whole_volume(slot)
    entry = replace(
        entry,
        volume=volume.id,
        pool=slot.facts.pool,
        base=None if volume.is_shared else _base_of(task),
        nics=_nics(task, slot),
    )
    if (mac := slot.nic().mac) != entry.nics[0].address:
        raise Refused(
            problem=f"The instance has the MAC address {mac}, but its port {entry.nics[0].address}",
            cure="give the port the instance's",
        )
    return admission.with_destination(task, entry, args, check_for(entry))


def check_for(entry: Entry) -> suitability.Check:
    """Return the check of a destination's record. Its own conductor asks its base."""

    def check(source: TaskManager, destination: TaskManager) -> None:
        suitability.check_free(source, destination)
        node, label = destination.node, suitability.label_of(destination)
        if node.deploy_interface != names.BOARD:
            problem = f"{label} has the deploy interface {node.deploy_interface}"
            raise Refused(problem=problem, cure=f"give it {names.BOARD}")
        _check_record(destination)
        _check_pool(destination, node.properties.get(_POOL, entry.pool), entry)
        if entry.base not in (None, _base_of(destination)):
            raise Refused(
                problem=f"{label} is on another base, and the volume on one of the source's own "
                "targets, which are not among the pool's shared_targets",
                cure="choose a slot of the source's base",
            )
        suitability.check_network(source, destination)
        suitability.check_ports(source.ports, destination.ports, label, cold=True)

    return check


def survey(destination: TaskManager, entry: Entry) -> tuple[Nic, ...]:
    """Return the NIC of a destination whose base finds it fit."""
    slot, label = server.Slot(destination.node), suitability.label_of(destination)
    _check_pool(destination, slot.facts.pool, entry)
    if slot.facts.volume:
        problem = f"{label} still has the volume {slot.facts.volume}"
        raise Refused(problem=problem, cure="clean it, or choose another node")
    if slot.facts.trouble:
        problem = f"{label} is out of order ({slot.facts.trouble})"
        raise Refused(problem=problem, cure="choose another node")
    return _nics(destination, slot)


def _check_record(task: TaskManager) -> None:
    if obstacle := boot.obstacle(task) or request.of_machine(task.node):
        raise obstacle
    if not task.ports:
        problem = f"Node {task.node.name or task.node.uuid} has no port"
        raise Refused(problem=problem, cure="give it one with its slot's MAC address")


def _check_pool(destination: TaskManager, pool: object, entry: Entry) -> None:
    if pool != entry.pool:
        raise Refused(
            problem=f"{suitability.label_of(destination)} is on a base with the pool {pool}, "
            f"but the volume is in the pool {entry.pool}",
            cure="choose a slot of a base that shares the source's pool",
        )


def _whole_volume(slot: server.Slot) -> server.Volume:
    volume = slot.volume(slot.facts.volume) if slot.facts.volume else None
    if volume is None:
        raise Refused(problem="The slot has no volume", cure="attach the instance's, or rebuild it")
    if volume.is_filling:
        raise Refused(
            problem="The node's volume is still being filled",
            cure="leave the node on until the base shows no operation Fill",
        )
    return volume


def _base_of(task: TaskManager) -> str:
    return str(redfish_utils.parse_driver_info(task.node)["address"]).rstrip("/")


def _nics(task: TaskManager, slot: server.Slot) -> tuple[Nic, ...]:
    (port,) = task.ports
    return (Nic(port.uuid, port.address, slot.nic_path, network_ports.vif(port)),)
