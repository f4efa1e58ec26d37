"""The ``lostwax`` boot interface."""

from typing import Any

import sushy
from ironic.common import boot_devices, boot_modes, exception
from ironic.conductor import utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules import boot_mode_utils
from ironic.drivers.modules.redfish import boot as redfish_boot

from lostwax_ironic import conf, iso, management_nic, publisher, record
from lostwax_ironic.client import Credentials
from lostwax_ironic.errors import (
    BadField,
    BootDeviceNotKept,
    CopyInProgress,
    MediaFailed,
)


class LostwaxBoot(redfish_boot.RedfishVirtualMediaBoot):
    """Boots the hypervisor from Redfish virtual media, and the agent as stock Ironic does.

    The inherited methods all eject the virtual CD. Each is held back while the node's disk is
    being filled, since the node cannot boot without that CD.
    """

    capabilities: list[str] = []  # noqa: RUF012 (Ironic's own declaration is a list)

    def __init__(self) -> None:
        super().__init__()
        publisher.mask_logs()

    def get_properties(self) -> dict[str, Any]:
        """Describe the ``driver_info`` fields."""
        return {**super().get_properties(), **management_nic.PROPERTIES}

    def validate(self, task: TaskManager) -> None:
        """Check that boot media can be made for the node, and that it can be cleaned later."""
        node = task.node
        conf.hypervisor()
        conf.wire_address()
        publisher.check(node)
        management_nic.of(task)
        if program := iso.missing_program():
            raise exception.InvalidParameterValue(
                f"The conductor needs the program {program} to make boot media: install mtools"
            )
        if node.driver_info.get("force_persistent_boot_device") == "Never":
            raise BadField(
                field="driver_info/force_persistent_boot_device",
                problem="must not be 'Never': the node must find its boot media at every restart",
            )
        if not manager_utils.skip_automated_cleaning(node):
            try:
                super().validate(task)
            except exception.MissingParameterValue as error:
                raise exception.MissingParameterValue(
                    f"Automated cleaning is on, and needs an agent ramdisk. {error}"
                ) from error

    def validate_rescue(self, task: TaskManager) -> None:
        """Refuse a rescue until the disk is whole."""
        refuse_while_copying(task, "rescue the node")
        super().validate_rescue(task)

    def prepare_ramdisk(self, task: TaskManager, ramdisk_params: dict[str, Any]) -> None:
        """Set the node to boot the agent."""
        refuse_while_copying(task, "boot the agent")
        super().prepare_ramdisk(task, ramdisk_params)

    def clean_up_ramdisk(self, task: TaskManager) -> None:
        """Power off and eject the agent, which cannot be there during the copy."""
        if not record.is_copying(task.node):
            super().clean_up_ramdisk(task)

    def prepare_instance(self, task: TaskManager) -> None:
        """Set the node to boot its instance: from the disk, once that is whole."""
        if not record.is_copying(task.node):
            super().prepare_instance(task)

    def clean_up_instance(self, task: TaskManager) -> None:
        """Eject the media."""
        refuse_while_copying(task, "eject the boot media")
        super().clean_up_instance(task)

    def prepare_hypervisor(self, task: TaskManager, credentials: Credentials) -> None:
        """Make the node boot the hypervisor for this deployment at every start."""
        node = task.node
        config = iso.config(credentials, conf.wire_address(), management_nic.of(task))
        url = publisher.publish(node, iso.build(conf.hypervisor(), config))
        try:
            redfish_boot.insert_vmedia(task, url, sushy.VIRTUAL_MEDIA_CD)
        except (exception.IronicException, sushy.exceptions.SushyError) as error:
            raise MediaFailed(action="insert", reason=publisher.mask(str(error))) from None

        # Left unset, Ironic would adopt whichever mode the BMC is in.
        node.set_driver_internal_info("deploy_boot_mode", boot_modes.UEFI)
        node.save()
        boot_mode_utils.sync_boot_mode(task)
        _always_boot_from(task, boot_devices.CDROM)

    def switch_to_disk(self, task: TaskManager) -> None:
        """Make a node with a whole disk independent of its media. Safe to repeat."""
        _always_boot_from(task, boot_devices.DISK)
        redfish_boot.eject_vmedia(task, sushy.VIRTUAL_MEDIA_CD)
        publisher.withdraw(task.node)


def refuse_while_copying(task: TaskManager, action: str) -> None:
    """Raise if the node cannot boot without its media."""
    if record.is_copying(task.node):
        raise CopyInProgress(action=action)


def _always_boot_from(task: TaskManager, device: str) -> None:
    manager_utils.node_set_boot_device(task, device, persistent=True)
    # Ironic falls back to a one-time override without a word, and some BMCs do the same.
    actual = task.driver.management.get_boot_device(task)
    if actual["boot_device"] != device or not actual["persistent"]:
        how_often = "at every start" if actual["persistent"] else "once"
        shown = f"{actual['boot_device']} {how_often}" if actual["boot_device"] else "no override"
        raise BootDeviceNotKept(device=device, actual=shown)
