"""Check what a board's node asks for, and refuse by name what a board cannot do."""

from ironic.conductor.task_manager import TaskManager
from ironic.drivers.modules import boot_mode_utils, deploy_utils
from ironic.objects.node import Node
from oslo_utils import units

from lostwax_ironic import client, images, policy, request, steps, tables
from lostwax_ironic.board import boot, server, volume
from lostwax_ironic.board.errors import VolumeTooSmall
from lostwax_ironic.errors import Unsupported

_USE_A_SERVER = "use a node of the hardware type lostwax"


def validate(task: TaskManager) -> None:
    """Raise ``InvalidParameterValue`` unless the node can be deployed as it stands."""
    node = task.node
    deploy_utils.validate_capabilities(node)
    if found := (
        boot.obstacle(task)
        or _of_firmware(node)
        or request.of_machine(node)
        or request.of_storage(task)
        or request.of_image_type(node)
        or steps.obstacle(task)
    ):
        raise found
    images.source_of(node)
    settings(node)
    tables.check(node)
    volume.wanted_gib(node)


def settings(node: Node) -> policy.Policy:
    """Return the settings of a new deployment. ``[lostwax]policy`` is for servers alone."""
    wanted = policy.of(node)
    is_default = policy.source_of(node, "policy") is policy.Source.CONFIG
    if wanted["policy"] == policy.RESIDENT and not is_default:
        raise Unsupported(
            what="the policy resident on a board, which runs no hypervisor",
            cure=f"leave it out and migrate with --cold, or {_USE_A_SERVER}",
        )
    return {**wanted, "policy": policy.VANISH}


def check_image(node: Node, image: client.Image) -> None:
    """Refuse an image that does not fit a volume. The image service has the last word on size."""
    if image.sector_size not in (None, server.SECTOR_BYTES):
        raise Unsupported(
            what=f"an image with {image.sector_size}-byte sectors on a board",
            cure=f"use one with {server.SECTOR_BYTES}-byte sectors, as volumes have",
        )
    size = volume.size(node, server.Slot(node).facts)
    if image.size and image.size >= size:
        raise VolumeTooSmall(volume=size // units.Mi, image=image.size // units.Mi)


def _of_firmware(node: Node) -> Unsupported | None:
    if boot_mode_utils.is_secure_boot_requested(node):
        return Unsupported(
            what="Secure Boot on a board",
            cure=f"take secure_boot out of the instance's capabilities, or {_USE_A_SERVER}",
        )
    return None
