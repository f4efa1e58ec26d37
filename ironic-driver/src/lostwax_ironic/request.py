"""Check what a node asks for, and refuse by name what Lostwax cannot do."""

from ironic.common import boot_modes
from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules import boot_mode_utils, deploy_utils
from ironic.objects.node import Node

from lostwax_ironic import (
    boot,
    devices,
    fence_wish,
    images,
    inspection,
    network,
    policy,
    root_device,
    secure_boot,
    steps,
)
from lostwax_ironic.errors import Unsupported
from lostwax_ironic.fence import admission

_USE_DIRECT = "use the deploy interface direct, or autodetect"


def validate(task: TaskManager) -> None:
    """Raise ``InvalidParameterValue`` unless the node can be deployed as it stands."""
    node = task.node
    deploy_utils.validate_capabilities(node)
    if fence_wish.is_wanted(node):
        fence_wish.check(node)
    if found := obstacle(task):
        raise found
    images.source_of(node)
    root_device.hints(node)
    if policy.of(node)["policy"] == policy.RESIDENT:
        devices.hidden(node)


def obstacle(task: TaskManager) -> Unsupported | None:
    """Return why the node cannot stream, as far as its record tells."""
    node = task.node
    return (
        boot.obstacle(task)
        or (admission.obstacle(node) if fence_wish.is_wanted(node) else None)
        or of_machine(node)
        or inspection.obstacle(node)
        or secure_boot.obstacle(task)
        or of_storage(task)
        or of_image_type(node)
        or network.obstacle(task)
        or steps.obstacle(task)
    )


def of_machine(node: Node) -> Unsupported | None:
    """Return why the node, as it is set up, cannot run the hypervisor at all."""
    architecture = node.properties.get("cpu_arch") or "x86_64"
    if str(architecture).lower() not in ("x86_64", "amd64"):
        return Unsupported(what=f"the CPU architecture {architecture}", cure=_USE_DIRECT)
    if boot_mode_utils.get_boot_mode(node) != boot_modes.UEFI:
        return Unsupported(
            what="the BIOS boot mode",
            cure="put boot_mode:uefi in the node's capabilities",
        )
    if node.disable_power_off:
        return Unsupported(what="nodes with disable_power_off", cure=_USE_DIRECT)
    return None


def of_storage(task: TaskManager) -> Unsupported | None:
    """Return why the image has no plain disk to go to."""
    if not task.driver.storage.should_write_image(task):
        return Unsupported(what="booting from a volume", cure=_USE_DIRECT)
    if task.node.target_raid_config and deploy_utils.is_software_raid(task.node):
        return Unsupported(what="software RAID", cure=_USE_DIRECT)
    return None


def of_image_type(node: Node) -> Unsupported | None:
    """Return why the instance is not one to stream."""
    info = node.instance_info
    if info.get("boot_iso"):
        return Unsupported(
            what="instances that run from a boot_iso", cure="use the deploy interface ramdisk"
        )
    has_kernel = info.get("kernel") or info.get("ramdisk")
    image_type = info.get("image_type") or ("partition" if has_kernel else "whole-disk")
    if image_type == "whole-disk":
        return None
    return Unsupported(
        what=f"{image_type} images",
        cure="use a whole-disk UEFI image, with no kernel, ramdisk or other image_type in "
        "instance_info",
    )
