"""Bring the tenant's networks to the destination.

A Neutron port is bound to one switch port at a time, and the source needs it until the hand-over.
So on a switched network a stand-in, with no address, puts the destination on the network first.
"""

from ironic.common import neutron
from ironic.conductor.task_manager import TaskManager

from lostwax_ironic import network_neutron, network_ports
from lostwax_ironic.journal import Entry
from lostwax_ironic.transfer import nics

_STAND_IN = "lostwax-arrival"


def prepare(task: TaskManager, entry: Entry) -> None:
    """Put the destination's tenant ports on their networks."""
    if not network_ports.is_switched(task):
        return
    withdraw(task)
    ports = {port.uuid: port for port in task.ports}
    with network_neutron.connect(task, "put the destination on the tenant's network") as api:
        for old, new in nics.pairs(entry):
            if old.vif:
                api.create_port(
                    network_id=api.get_port(old.vif).network_id,
                    fixed_ips=[],
                    **network_neutron.describe(task, ports[new.port], _STAND_IN),
                )


def withdraw(task: TaskManager) -> None:
    """Undo ``prepare``."""
    if network_ports.is_switched(task):
        network_neutron.delete(task, name=_STAND_IN)


def bind(task: TaskManager, entry: Entry) -> None:
    """Bind the VIFs, which are on the destination's ports by now. They keep their IP addresses."""
    vifs = [old.vif for old, _ in nics.pairs(entry) if old.vif]
    if not (vifs and network_ports.uses_neutron(task)):
        return
    # A switch's driver frees the old port only at an unbinding, and Neutron changes the MAC only
    # of a port that is not bound.
    if network_ports.is_switched(task) or not nics.swaps(entry):
        for vif in vifs:
            neutron.unbind_neutron_port(vif, context=task.context, reset_mac=False)
    # First, since its end takes the switch port off the network.
    withdraw(task)
    task.driver.network.configure_tenant_networks(task)
