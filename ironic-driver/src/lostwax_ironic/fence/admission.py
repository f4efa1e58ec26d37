"""Refuse an instance whose fence could not be kept, and pin the place of one that can."""

from ironic.conductor.task_manager import TaskManager
from ironic.objects.node import Node

from lostwax_ironic import fence_wish, names
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField, Unsupported
from lostwax_ironic.fence import addresses
from lostwax_ironic.record_types import Fence


def obstacle(node: Node) -> Unsupported | None:
    """Say which interface would let a fenced instance start without its hypervisor."""
    if node.driver != names.SERVER:
        return Unsupported(
            what=f"a fence on the hardware type {node.driver}",
            cure=f"use a node of the type {names.SERVER}",
        )
    for kind in ("deploy", "power", "management"):
        name = node.get_interface(kind)
        chosen = CONF.autodetect_deploy_interfaces[0] if name == "autodetect" else name
        if chosen != names.SERVER:
            return Unsupported(
                what=f"a fence with the {kind} interface {chosen}", cure="use lostwax"
            )
    if node.get_interface("network") != node.network_interface:
        return Unsupported(
            what="a fence with a network interface of the instance's own",
            cure="take network_interface out of instance_info",
        )
    return None


def place(task: TaskManager, deployment: str = "") -> Fence:
    """Return what a new fenced instance is to have on its node's record."""
    node = task.node
    hosts = addresses.survey(task)
    if not hosts:
        raise BadField(
            field="A fenced instance",
            problem="needs an address: attach a VIF that has one, or have the operator set "
            "extra/lostwax_addresses on the node's port",
        )
    # Tenants may write the last, and through it an owner the lessee, but each only narrows.
    tenant = [node.owner, node.lessee, node.instance_info.get("project_id")]
    return Fence(deployment, fence_wish.cluster(node), [str(each or "") for each in tenant], hosts)
