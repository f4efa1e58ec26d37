"""Deploy an instance to a volume, and leave nothing of it behind."""

from contextlib import suppress
from typing import Any

from ironic.common import states
from ironic.conductor import task_manager
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base

from lostwax_ironic import (
    adoption,
    client,
    conf,
    config_drive,
    ending,
    images,
    names,
    network_data,
    network_ports,
    policy,
    polling,
    record,
    streaming,
    tables,
    verdict,
)
from lostwax_ironic.board import quota, request, server, volume
from lostwax_ironic.board.errors import BaseError
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadOption, Refused

_ERASE_PRIORITY = 10


class VolumeDeploy(streaming.StreamingDeploy):
    """Boots a board from a new volume, which its base fills behind it. No agent ever runs."""

    def __init__(self) -> None:
        if names.SERVER not in CONF.enabled_deploy_interfaces:
            raise BadOption(
                option="enabled_deploy_interfaces",
                problem="must have lostwax beside lostwax-board, which needs its periodic tasks",
            )
        super().__init__()

    def get_properties(self) -> dict[str, Any]:
        """Describe the ``driver_info`` fields that are not the boot interface's."""
        return {**policy.PROPERTIES, **tables.PROPERTIES}

    def validate(self, task: TaskManager) -> None:
        """Check all that needs neither the base nor a download."""
        conf.endpoint()
        request.validate(task)
        task.driver.boot.validate(task)
        images.check_stored(task.node, client.connect())

    def _adopt(self, task: TaskManager) -> None:
        node, slot = task.node, server.Slot(task.node)
        attached = slot.volume(slot.facts.volume) if slot.facts.volume else None
        if attached is None:
            raise Refused(
                problem="The slot has no volume to adopt", cure="provide the node instead"
            )
        if deployment := adoption.find(node):
            adoption.take_on(node, deployment)
        elif attached.is_filling:
            raise Refused(
                problem="The volume is being filled by a deployment that is not this node's",
                cure="give the node the UUID that it had, or wait until the volume is whole",
            )
        quota.adopt(node, attached)

    def take_over(self, task: TaskManager) -> None:
        """Do nothing: a board needs no conductor to boot."""

    def _order(self, task: TaskManager, image: client.Image | None) -> streaming.Order:
        node = task.node
        if image:
            request.check_image(node, image)
        network_data.complete(task, has_management_nic=False)
        # A board has one disk, so there is nothing for root device hints to choose.
        return streaming.Order(config_drive.render(node), {}, request.settings(node))

    def _connect(self, task: TaskManager) -> None:
        task.driver.network.configure_tenant_networks(network_ports.View(task))

    def judge_boot(
        self, task: TaskManager, deployment: client.Deployment, elapsed: float
    ) -> verdict.Verdict:
        """Add what the base knows to a failure. No other deploy interface would do better."""
        outcome = super().judge_boot(task, deployment, elapsed)
        if not isinstance(outcome, verdict.Failed):
            return outcome
        reason = outcome.reason
        if isinstance(outcome, verdict.Unfit) and not outcome.lasting:
            reason = (
                "The image service never heard from the base server ([lostwax]contact_timeout). "
                f"Check that the base reaches {CONF.lostwax.wire_address} by UDP."
            )
        elif deployment.error:
            return verdict.Failed(f"The base server cannot fill the volume: {deployment.error}")
        with suppress(BaseError):
            if trouble := server.Slot(task.node).facts.trouble:
                reason += f" The base server says: {trouble}"
        return verdict.Failed(reason)

    def clean_up(self, task: TaskManager) -> None:
        """Revoke and power off after a failure. Before a tear-down, also delete the volume."""
        # If the base cannot be reached, a periodic task deletes the volume when it is back.
        record.owe_clean_up(task.node)
        ending.clean_up(task)

    @task_manager.require_exclusive_lock
    def tear_down(self, task: TaskManager) -> str:
        """Wait until the volume is erased, here because cleaning may be off."""
        task.driver.network.unconfigure_tenant_networks(task)
        volume.erase(task)
        record.forget(task.node)
        return str(states.DELETED)

    @base.clean_step(priority=_ERASE_PRIORITY, requires_ramdisk=False)
    @task_manager.require_exclusive_lock
    def erase_devices(self, task: TaskManager) -> None:
        """Erase a volume that no undeploy has, such as one that the slot was enrolled with."""
        volume.erase(task)

    @polling.over_nodes(
        "changing the tables' quota",
        ["driver_info", "driver_internal_info"],
        quota.is_due,
        provision_state=states.ACTIVE,
        maintenance=False,
    )
    def _poll_quota(self, task: TaskManager, manager: Any, context: Any) -> None:
        with polling.contained(task):
            quota.adjust(task)
