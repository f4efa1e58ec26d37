"""The ``lostwax-board`` boot interface."""

from typing import Any

from ironic.common import exception, states
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base
from oslo_utils import units

from lostwax_ironic import conf, iso, management_nic, record, tables
from lostwax_ironic.board import server, volume
from lostwax_ironic.client import Credentials
from lostwax_ironic.errors import Unsupported

# The console of a deployment that has failed says why, and would go with the volume.
_FAILING = (states.DEPLOYING, states.DEPLOYWAIT, states.DEPLOYFAIL)


class BoardBoot(base.BootInterface):
    """Boots a board from its volume. The base's back end does a hypervisor's work.

    So this has the methods by which a deployment drives ``HypervisorBoot``, but no boot media.
    """

    def get_properties(self) -> dict[str, Any]:
        """Describe the ``driver_info`` fields."""
        return {
            "lostwax_mtu": "MTU of the whole path from the base server to the image service, "
            "from 1280 to 9000. Optional: by default 1500."
        }

    def validate(self, task: TaskManager) -> None:
        """Check the node's port and fields."""
        if reason := obstacle(task):
            raise reason
        conf.wire_address()
        management_nic.mtu(task)

    def prepare_hypervisor(self, task: TaskManager, credentials: Credentials) -> None:
        """Give a slot that is off a new volume, which fills itself from this deployment."""
        node = task.node
        # First, since the pool may have room for only one of the two.
        volume.erase(task)
        slot = server.Slot(node)
        # Neutron is told the port's address, and the base lets the board send from no other.
        mac = task.ports[0].address if task.ports else slot.nic().permanent_mac
        slot.set_mac(mac)
        nic = management_nic.ManagementNic(mac, mtu=management_nic.mtu(task))
        settings = iso.config(credentials, conf.wire_address(), nic)
        size, held = volume.size(node, slot.facts), tables.due(node)
        slot.create_volume(credentials.deployment, size, settings, held.quota_mb * units.Mi)
        record.set_tables(node, held)

    def switch_to_disk(self, task: TaskManager) -> None:
        """Do nothing: the base forgets the key by itself once the volume is whole."""

    def prepare_instance(self, task: TaskManager) -> None:
        """Do nothing: a board boots from its volume unless it is told otherwise."""

    def clean_up_instance(self, task: TaskManager) -> None:
        """Delete the volume of an instance that is gone."""
        if task.node.provision_state not in _FAILING:
            volume.delete(task)

    def prepare_ramdisk(self, task: TaskManager, ramdisk_params: dict[str, Any]) -> None:
        """Refuse to boot the agent."""
        raise exception.UnsupportedDriverExtension(driver=task.node.driver, extension="the agent")

    def clean_up_ramdisk(self, task: TaskManager) -> None:
        """Do nothing: no agent has run."""


def obstacle(task: TaskManager) -> Unsupported | None:
    """Say why the node's record is not that of a board."""
    if not isinstance(task.driver.boot, BoardBoot):
        return Unsupported(
            what=f"the boot interface {task.node.get_interface('boot')} on a board",
            cure="use lostwax-board",
        )
    if len(task.ports) > 1 or task.portgroups:
        return Unsupported(
            what="several ports, or a port group, on a board, which has one NIC",
            cure="delete all but one port",
        )
    return None
