"""The ``lostwax`` deploy interface."""

from typing import Any

from ironic.common import states
from ironic.conductor import periodics, task_manager
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base
from ironic.drivers.modules import agent_base
from oslo_log import log

from lostwax_ironic import (
    adoption,
    boot,
    client,
    conf,
    config_drive,
    departure,
    devices,
    ending,
    fallback,
    fence_wish,
    finishing,
    guard,
    images,
    journal,
    large_sectors,
    lifetime,
    network,
    network_data,
    orphans,
    other_types,
    policy,
    power,
    record,
    request,
    resident,
    root_device,
    steps,
    streaming,
    tables,
    upkeep,
    waiting,
)
from lostwax_ironic.errors import Refused, Unbootable, Unsupported
from lostwax_ironic.fence import admission, delivery, rules, silence
from lostwax_ironic.transfer import service_steps, watch

LOG = log.getLogger(__name__)


class LostwaxDeploy(
    service_steps.TransferSteps,
    agent_base.AgentBaseMixin,
    agent_base.HeartbeatMixin,
    streaming.StreamingDeploy,
):
    """Boots the instance under the hypervisor, which fills the disk behind it.

    The mixins bring the agent's cleaning: without them Ironic would hand on disks unerased.
    """

    def __init__(self) -> None:
        super().__init__()
        other_types.mend()
        lifetime.mend()
        power.mend()

    def get_properties(self) -> dict[str, Any]:
        """Describe the ``driver_info`` fields that are not the boot interface's."""
        return {**policy.PROPERTIES, **devices.PROPERTIES, **fence_wish.PROPERTIES}

    def supports_deploy(self, task: TaskManager) -> bool:
        """Tell ``autodetect`` whether the node streams."""
        return fallback.choose(task)

    def validate(self, task: TaskManager) -> None:
        """Check all that needs neither the BMC nor a download."""
        conf.endpoint()
        tables.check(task.node)
        if reason := fallback.pending(task):
            fallback.validate(task, reason)
        else:
            request.validate(task)
            task.driver.boot.validate_hypervisor(task)
            images.check_stored(task.node, client.connect())

    def _adopt(self, task: TaskManager) -> None:
        adoption.prepare(task)

    def _make_way(self, task: TaskManager) -> None:
        watch.make_way(task)
        super()._make_way(task)
        fallback.explain(task.node, None)

    def take_over(self, task: TaskManager) -> None:
        """Serve the node's boot media from this conductor."""
        if record.needs_media(task.node):
            task.driver.boot.take_over_hypervisor(task)

    def execute_deploy_step(self, task: TaskManager, step: dict[str, Any]) -> Any:
        """Run one. With ``autodetect``, what it cannot stream goes to the next interface."""
        try:
            return super().execute_deploy_step(task, step)
        except (Unsupported, Unbootable) as obstacle:
            if not fallback.is_possible(task.node):
                raise
            return fallback.defer(task, str(obstacle))

    @base.deploy_step(priority=steps.IMPORT_PRIORITY)
    @task_manager.require_exclusive_lock
    def import_image(self, task: TaskManager) -> str | None:
        """Import the image, unless the node is no longer one to stream."""
        if reason := fallback.pending(task):
            return fallback.defer(task, reason)
        state: str | None = super().import_image(task)
        return state

    def _order(self, task: TaskManager, image: client.Image | None) -> streaming.Order:
        network_data.complete(task)
        drive = config_drive.render(task.node)
        if drive and image and image.sector_size == large_sectors.SECTOR_BYTES:
            drive = large_sectors.convert(drive)
        node = task.node
        fence = rules.of(node, admission.place(task)) if fence_wish.is_wanted(node) else None
        return streaming.Order(drive, root_device.hints(node), policy.of(node), fence)

    def _connect(self, task: TaskManager) -> None:
        node = task.node
        if fence_wish.is_wanted(node):
            record.set_fence(node, admission.place(task, record.deployment(node)))
        if policy.stays_resident(node):
            record.set_hidden(node, devices.hidden(node))
        network.before_hypervisor(task)

    def clean_up(self, task: TaskManager) -> None:
        """Revoke, power off and eject: after a failure or an abort, and before a tear-down."""
        if task.node.provision_state == states.DELETING:
            watch.make_way(task)
        elif journal.is_open(task.node):
            # Ironic's time-out has struck a destination, which may have the instance by now.
            return
        ending.clean_up(task)

    @task_manager.require_exclusive_lock
    def tear_down(self, task: TaskManager) -> str:
        """Forget the deployment, which ``clean_up`` has ended."""
        record.forget(task.node)
        return str(super().tear_down(task))

    def get_service_steps(self, task: TaskManager) -> list[dict[str, Any]]:
        """List the transfers, and the agent's steps if it runs."""
        return [*self.service_steps, *super().get_service_steps(task)]

    def execute_service_step(self, task: TaskManager, step: dict[str, Any]) -> Any:
        """Run one here, or in the agent."""
        if step["step"] in journal.STEPS:
            return base.DeployInterface.execute_service_step(self, task, step)
        return super().execute_service_step(task, step)

    def prepare_service(self, task: TaskManager) -> Any:
        """Boot the agent for service steps, once the disk is whole and unless it is fenced."""
        boot.refuse_while_needed(task, "run service steps in the agent")
        if journal.is_requested(task.node):
            raise Refused(
                problem="A transfer boots no agent",
                cure="ask for it alone, and with no other arguments than its own",
            )
        return super().prepare_service(task)

    def tear_down_service(self, task: TaskManager) -> None:
        """Boot the instance again after service steps. A copy or a transfer has not stopped it."""
        node = task.node
        # The abort of a request whose conductor died before it had stored the steps.
        is_unbegun = node.provision_state == states.ACTIVE and not (
            node.service_step or node.driver_internal_info.get("service_steps")
        )
        is_refused = record.is_copying(node) or record.is_fenced(node)
        if not (is_unbegun or is_refused or journal.is_requested(node)):
            super().tear_down_service(task)

    def heartbeat(self, task: TaskManager, *args: Any, **kwargs: Any) -> None:
        """Take an agent's heartbeat, except during our steps, which no agent may advance."""
        if waiting.is_waiting(task.node) or journal.is_open(task.node):
            LOG.warning("Ignoring a heartbeat from node %s, which runs no agent", task.node.uuid)
        else:
            super().heartbeat(task, *args, **kwargs)

    # These see the nodes of every deploy interface, so one interface holds them for all.
    _poll_departed = departure.Watch().poll
    _poll_resident = resident.Watch().poll
    _finishing = finishing.Watch()
    _poll_copying, _poll_leaving = _finishing.copying, _finishing.leaving

    @periodics.periodic(spacing=guard.SPACING_SECONDS)
    def _guard_interfaces(self, manager: Any, context: Any) -> None:
        guard.sweep(manager, context)

    _watch = upkeep.Watch()
    _poll_revoking, _poll_ended, _poll_abandoned = _watch.revoke, _watch.tidy, _watch.fail_abandoned
    _poll_orphans = orphans.Sweep().poll
    _poll_fences, _poll_silence = delivery.Watch().poll, silence.Watch().poll
    _transfers = watch.Watch()
    _poll_transfers, _poll_unbegun = _transfers.poll, _transfers.revive
