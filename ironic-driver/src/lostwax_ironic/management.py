"""The ``lostwax`` management interface."""

from typing import Any

from ironic.common import boot_devices, boot_modes
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules.redfish import management as redfish_management

from lostwax_ironic import boot, publisher, record
from lostwax_ironic.errors import Fenced, MediaInUse


class LostwaxManagement(redfish_management.RedfishManagement):
    """Redfish management that keeps the hypervisor's media secret, and in their place."""

    def get_virtual_media(self, task: TaskManager) -> list[dict[str, Any]]:
        """List the drives. By default, any reader in the lessee's project may ask for this."""
        return [
            {**drive, "image": drive["image"] and publisher.mask(drive["image"])}
            for drive in super().get_virtual_media(task)
        ]

    def attach_virtual_media(self, task: TaskManager, device_type: str, image_url: str) -> None:
        """Fill a drive, unless it holds the hypervisor or the node could boot round that."""
        _keep_fence(task, "attach media")
        _spare_the_cd(task, [device_type])
        super().attach_virtual_media(task, device_type, image_url)

    def detach_virtual_media(
        self, task: TaskManager, device_types: list[str] | None = None
    ) -> None:
        """Empty some drives or all, unless one of them holds the hypervisor."""
        _spare_the_cd(task, device_types)
        super().detach_virtual_media(task, device_types)

    def set_boot_device(self, task: TaskManager, device: str, persistent: bool = False) -> None:
        """Set the boot device, unless the node can only boot through the hypervisor."""
        boot.refuse_while_needed(task, "change the boot device")
        super().set_boot_device(task, device, persistent)

    def set_boot_mode(self, task: TaskManager, mode: str) -> None:
        """Set the boot mode, unless that takes a fenced instance out of UEFI."""
        if mode != boot_modes.UEFI:
            _keep_fence(task, "change the boot mode")
        super().set_boot_mode(task, mode)

    def set_secure_boot_state(self, task: TaskManager, state: bool) -> None:
        """Turn Secure Boot on, or off unless the instance is fenced."""
        if not state:
            _keep_fence(task, "turn Secure Boot off")
        super().set_secure_boot_state(task, state)


def _keep_fence(task: TaskManager, action: str) -> None:
    if record.is_fenced(task.node):
        raise Fenced(action=action, cure="undeploy it first")


def _spare_the_cd(task: TaskManager, device_types: list[str] | None) -> None:
    is_ours = isinstance(task.driver.boot, boot.LostwaxBoot) and record.needs_media(task.node)
    if is_ours and (device_types is None or boot_devices.CDROM in device_types):
        raise MediaInUse
