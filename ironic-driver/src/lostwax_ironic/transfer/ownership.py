"""Move an instance's records to the node on which it now runs.

Ironic has no transaction over two nodes, and keeps instance UUIDs, allocations and addresses
unique. So the destination's journal first takes all that is needed to finish without the source.
"""

import uuid
from contextlib import suppress
from dataclasses import replace

from ironic.common import exception
from ironic.conductor import task_manager
from ironic.db import api as db_api
from ironic.objects.node import Node
from ironic.objects.port import Port

from lostwax_ironic import guard, journal, network_ports, policy, progress, record, tables
from lostwax_ironic.fence import addresses
from lostwax_ironic.journal import Nic, Stage
from lostwax_ironic.record_types import Phase
from lostwax_ironic.transfer import holding, nics, tenant_network
from lostwax_ironic.transfer.turn import Turn

_OF_THE_INSTANCE = ("automatic_lessee", "is_whole_disk_image", "root_uuid_or_disk_id")


def take(turn: Turn) -> None:
    """Copy the source's records, and have it let go of them."""
    entry = turn.entry
    # A source that is beyond repair may have been deleted.
    with (
        suppress(exception.NodeNotFound),
        task_manager.acquire(
            turn.task.context, entry.peer, purpose="handing over", load_driver=False
        ) as task,
    ):
        source, theirs = task.node, journal.read(task.node)
        if theirs is None or theirs.id != entry.id or theirs.stage is Stage.RETIRING:
            return
        if theirs.stage is not Stage.MOVED:
            _copy(source, turn)
            source.instance_uuid = source.instance_name = source.allocation_id = None
            source.lessee = None
            theirs = replace(theirs, peer_nics=entry.nics, deployment=entry.deployment, volume=None)
            journal.put(source, journal.amended(theirs, stage=Stage.MOVED, error=None))
            source.save()
    turn.note(stage=Stage.MOVED)


def receive(turn: Turn) -> None:
    """Put on the destination what only one node can have."""
    task, node, entry = turn.task, turn.node, turn.entry
    node.instance_uuid = entry.instance_uuid
    if entry.allocation_id:
        with suppress(exception.AllocationNotFound):
            # Left to update the node too, Ironic would overwrite its instance_info/traits.
            db_api.get_instance().update_allocation(
                entry.allocation_id, {"node_id": node.id}, update_node=False
            )
            node.allocation_id = entry.allocation_id
    node.save()

    for old, new in nics.pairs(entry):
        _move_port(turn, old, new)
    tenant_network.bind(task, entry)


def complete(turn: Turn) -> None:
    """Do that, take on the instance's deployment, and make the node ``active``."""
    receive(turn)
    node, entry = turn.node, turn.entry
    # The instance's fate was chosen at its start: this node's own setting must not end it.
    if policy.stays_resident(node) and policy.running(node).values["policy"] != policy.RESIDENT:
        node.set_instance_info("lostwax_policy", policy.RESIDENT)
    guard.remember(node)
    record.set_phase(node, Phase.COPYING if entry.cold else Phase.RESIDENT)
    holding.activate(turn)


def _copy(source: Node, turn: Turn) -> None:
    node = turn.node
    tables.carry(record.tables(source), node)
    node.instance_info, node.instance_name = dict(source.instance_info), source.instance_name
    node.lessee = source.lessee or node.lessee
    for name in _OF_THE_INSTANCE:
        if name in source.driver_internal_info:
            node.set_driver_internal_info(name, source.driver_internal_info[name])
    if not turn.entry.cold and (status := source.properties.get(progress.PROPERTY)):
        # Clients tell a resident instance by it, and the next look may be long in coming.
        node.properties = {**node.properties, progress.PROPERTY: status}
    turn.note(
        instance_uuid=source.instance_uuid,
        allocation_id=source.allocation_id,
        kept={**turn.entry.kept, "protection": (source.protected, source.protected_reason)},
    )


def _move_port(turn: Turn, old: Nic, new: Nic) -> None:
    ours = next(port for port in turn.task.ports if port.uuid == new.port)
    theirs = None
    with suppress(exception.PortNotFound):
        theirs = Port.get_by_uuid(turn.task.context, old.port)
    if nics.swaps(turn.entry):
        if theirs and theirs.address == old.address:
            _readdress(theirs, _spare_address(theirs))
        _readdress(ours, old.address)
        if theirs:
            _readdress(theirs, new.address)
    if old.addresses or new.addresses:
        if theirs:
            addresses.assign(theirs, new.addresses)
        addresses.assign(ours, old.addresses)
    if old.vif:
        if theirs:
            network_ports.note(theirs, network_ports.TENANT_VIF, None)
        network_ports.note(ours, network_ports.TENANT_VIF, old.vif)


def _readdress(port: Port, address: str) -> None:
    port.address = address
    port.save()


def _spare_address(port: Port) -> str:
    """Return a locally administered address, for the moment in which a port can have neither."""
    return "fe:" + uuid.UUID(port.uuid).bytes[-5:].hex(":")
