"""Check what a node asks for, and refuse by name what Lostwax cannot do."""

from ironic.common import boot_modes
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules import boot_mode_utils, deploy_utils
from ironic.objects.node import Node

from lostwax_ironic import images, policy, root_device
from lostwax_ironic.errors import Unsupported

_OTHER_DRIVER = "deploy this node with the redfish hardware type"


def validate(task: TaskManager) -> None:
    """Raise ``InvalidParameterValue`` unless the node can be deployed as it stands."""
    node = task.node
    deploy_utils.validate_capabilities(node)
    _check_machine(node)
    if not task.driver.storage.should_write_image(task):
        raise Unsupported(what="booting from a volume", cure=_OTHER_DRIVER)
    images.source_of(node)
    _check_image_type(node)
    root_device.hints(node)
    policy.of(node)


def _check_machine(node: Node) -> None:
    architecture = node.properties.get("cpu_arch") or "x86_64"
    if str(architecture).lower() not in ("x86_64", "amd64"):
        raise Unsupported(what=f"the CPU architecture {architecture}", cure=_OTHER_DRIVER)
    if boot_mode_utils.get_boot_mode(node) != boot_modes.UEFI:
        raise Unsupported(
            what="the BIOS boot mode",
            cure="put boot_mode:uefi in the node's capabilities",
        )
    if boot_mode_utils.is_secure_boot_requested(node):
        raise Unsupported(
            what="Secure Boot",
            cure="take secure_boot out of instance_info/capabilities",
        )
    if node.target_raid_config and deploy_utils.is_software_raid(node):
        raise Unsupported(what="software RAID", cure=_OTHER_DRIVER)
    if node.disable_power_off:
        raise Unsupported(what="nodes with disable_power_off", cure=_OTHER_DRIVER)


def _check_image_type(node: Node) -> None:
    info = node.instance_info
    has_kernel = info.get("kernel") or info.get("ramdisk")
    image_type = info.get("image_type") or ("partition" if has_kernel else "whole-disk")
    if image_type != "whole-disk":
        raise Unsupported(
            what=f"{image_type} images",
            cure="use a whole-disk UEFI image, with no kernel, ramdisk or other image_type in "
            "instance_info",
        )
