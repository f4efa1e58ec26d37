"""Which node can take an instance, as far as Ironic's records tell.

The two hypervisors compare the machines themselves, before anything moves.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ironic.common import exception, states
from ironic.conductor import task_manager
from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node
from ironic.objects.port import Port

from lostwax_ironic import boot, fence_wish, journal, network, network_ports, record, request
from lostwax_ironic.errors import Refused
from lostwax_ironic.fence import addresses, admission
from lostwax_ironic.names import BOARD, SERVER
from lostwax_ironic.record_types import Phase
from lostwax_ironic.transfer import nics

Check = Callable[[TaskManager, TaskManager], None]
"""Raises ``InvalidParameterValue`` unless the second node can have the first one's instance."""

_ALIKE = ("cpu_arch", "cpus", "memory_mb")


def named(source: TaskManager, name: str, check: Check) -> str:
    """Return the UUID of the node that the operator has chosen, if it will do."""
    try:
        with task_manager.acquire(source.context, name, shared=True, purpose="migration") as task:
            check(source, task)
            return str(task.node.uuid)
    except (exception.NodeNotFound, exception.InvalidIdentity):
        raise Refused(problem=f"There is no node {name}", cure="name another") from None


def choose(source: TaskManager, check: Check, *, cold: bool) -> str:
    """Return the UUID of an available node that is like the source."""
    node = source.node
    filters = {"provision_state": states.AVAILABLE, "driver": node.driver, "maintenance": False}
    alike = [
        each
        for each in Node.list(source.context, filters=filters)
        if (each.resource_class, each.owner) == (node.resource_class, node.owner)
        and (cold or all(_figure(each, name) == _figure(node, name) for name in _ALIKE))
    ]
    # Requests that come together should not all want the same node.
    random.shuffle(alike)
    for each in alike:
        with suppress(exception.InvalidParameterValue, exception.DriverNotFound):
            return named(source, each.uuid, check)
    more = "" if cold else ", CPUs, memory and ports"
    if node.driver == BOARD:
        more = ", on a base that reaches its volume"
    raise Refused(
        problem=f"No available node is like this one, with the resource class "
        f"{node.resource_class} and the same owner{more}",
        cure="provide one, or name a node with --to to hear why it will not do",
    )


def for_server(*, cold: bool) -> Check:
    """Return the check for an instance whose disk a hypervisor sends."""
    return partial(_check_server, cold=cold)


def label_of(destination: TaskManager) -> str:
    """Return how a refusal begins."""
    return f"The destination {destination.node.name or destination.node.uuid}"


def check_free(source: TaskManager, destination: TaskManager) -> None:
    """Refuse a node that is taken, or of the other sort."""
    label, is_board = label_of(destination), destination.node.driver == BOARD
    if is_board != (source.node.driver == BOARD):
        raise Refused(
            problem=f"{label} has the hardware type {destination.node.driver}, and no instance "
            "moves between a board's volume and a server's disk",
            cure=f"choose a node of the type {source.node.driver}",
        )
    if problem := _why_taken(source.node, destination.node):
        raise Refused(problem=f"{label} {problem}", cure="choose an available node")


def check_network(source: TaskManager, destination: TaskManager) -> None:
    """Refuse a node with another kind of network interface."""
    if _network(source) != _network(destination):
        problem = f"{label_of(destination)} has a {_network(destination)} network, but the source"
        raise Refused(problem=f"{problem} a {_network(source)} one", cure="choose another node")


def _check_server(source: TaskManager, destination: TaskManager, *, cold: bool) -> None:
    check_free(source, destination)
    node, label = destination.node, label_of(destination)
    if node.deploy_interface not in (SERVER, "autodetect"):
        problem = f"{label} has the deploy interface {node.deploy_interface}"
        raise Refused(problem=problem, cure="give it lostwax or autodetect")
    obstacle = (
        boot.obstacle(destination) or request.of_machine(node) or network.obstacle(destination)
    )
    if obstacle:
        raise Refused(problem=f"{label} cannot run the hypervisor", cure=obstacle)
    _check_fence(source.node, node, label)
    check_network(source, destination)
    check_ports(nics.tenant_ports(source), nics.tenant_ports(destination), label, cold=cold)


def _check_fence(source: Node, node: Node, label: str) -> None:
    if record.fence(source):
        if obstacle := admission.obstacle(node):
            raise Refused(problem=f"{label} cannot keep the instance's fence", cure=obstacle)
    elif fence_wish.is_required(node):
        problem = f"{label} takes only fenced instances"
        raise Refused(problem=problem, cure="choose another node")


def _why_taken(source: Node, node: Node) -> str | None:
    if node.provision_state != states.AVAILABLE:
        return f"is {node.provision_state}, not available"
    if node.maintenance or node.retired:
        return "is in maintenance" if node.maintenance else "is retired"
    if node.instance_uuid:
        return f"is reserved for the instance {node.instance_uuid}"
    if node.lessee not in (None, source.lessee):
        return "is leased to another project"
    is_revoking = record.phase(node.driver_internal_info) is Phase.REVOKING
    if is_revoking or record.owes_clean_up(node) or journal.is_open(node):
        return "is still being cleared of its last deployment"
    return None


def check_ports(ours: Sequence[Port], theirs: Sequence[Port], label: str, *, cold: bool) -> None:
    """Refuse a destination whose tenant ports cannot take the place of the source's."""
    if any(network_ports.vif(port) for port in theirs):
        raise Refused(problem=f"{label} has a VIF attached", cure="detach it")
    in_use = [port for port in ours if network_ports.vif(port) or addresses.assigned(port)]
    needed = len(in_use if cold else ours)
    if len(theirs) < needed or (len(theirs) > needed and not cold):
        raise Refused(
            problem=f"{label} has {len(theirs)} tenant port(s), but the instance has {needed}",
            cure="choose a like node" if cold else "choose a like node, or use --cold",
        )
    reached = {port.physical_network for port in theirs}
    for port in ours:
        if port.physical_network and None not in reached and port.physical_network not in reached:
            problem = f"{label} has no port on the physical network {port.physical_network}"
            raise Refused(problem=problem, cure="choose another node")


def _network(task: TaskManager) -> str:
    if network_ports.is_switched(task):
        return "neutron"
    return "flat" if network_ports.uses_neutron(task) else "noop"


def _figure(node: Node, name: str) -> str:
    """Inspection stores numbers, and the command line strings."""
    return str(node.properties.get(name))
