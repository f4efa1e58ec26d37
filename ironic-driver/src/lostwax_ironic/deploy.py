"""The ``lostwax`` deploy interface."""

from typing import Any

from ironic.common import states
from ironic.conductor import periodics, task_manager
from ironic.conductor import utils as manager_utils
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
    file_urls,
    finishing,
    formats,
    guard,
    images,
    large_sectors,
    network,
    network_data,
    orphans,
    other_types,
    policy,
    power,
    progress,
    record,
    request,
    resident,
    revocation,
    root_device,
    steps,
    stored,
    upkeep,
    waiting,
)
from lostwax_ironic.errors import Refused, Unbootable, Unsupported
from lostwax_ironic.polling import contained, every_poll, through_outages
from lostwax_ironic.transfer import journal, service_steps, watch

LOG = log.getLogger(__name__)


class LostwaxDeploy(
    service_steps.TransferSteps,
    agent_base.AgentBaseMixin,
    agent_base.HeartbeatMixin,
    base.DeployInterface,
):
    """Boots the instance under the hypervisor, which fills the disk behind it.

    The mixins bring the agent's cleaning: without them Ironic would hand on disks unerased.
    """

    def __init__(self) -> None:
        super().__init__()
        file_urls.mend()
        other_types.mend()
        stored.register()

    def get_properties(self) -> dict[str, Any]:
        """Describe the ``driver_info`` fields that are not the boot interface's."""
        return {**policy.PROPERTIES, **devices.PROPERTIES}

    def supports_deploy(self, task: TaskManager) -> bool:
        """Tell ``autodetect`` whether the node streams."""
        return fallback.choose(task)

    def validate(self, task: TaskManager) -> None:
        """Check all that needs neither the BMC nor a download."""
        conf.endpoint()
        if reason := fallback.pending(task):
            fallback.validate(task, reason)
        else:
            request.validate(task)
            task.driver.boot.validate_hypervisor(task)
            images.check_stored(task.node, client.connect())

    @task_manager.require_exclusive_lock
    def prepare(self, task: TaskManager) -> None:
        """Stop what ran on the node before. Take-over and adoption leave it running."""
        node = task.node
        if node.provision_state == states.ADOPTING:
            adoption.prepare(task)
        elif node.provision_state == states.DEPLOYING:
            task.driver.network.validate(task)
            watch.make_way(task)
            if node.power_state != states.POWER_OFF:
                ending.stop(task)
            # A rebuild comes here without a tear-down.
            revocation.end_deployment(node)
            network.after_hypervisor(task)
            record.forget(node)
            progress.clear(node)
            fallback.explain(node, None)

    def take_over(self, task: TaskManager) -> None:
        """Serve the node's boot media from this conductor."""
        if record.needs_media(task.node):
            task.driver.boot.take_over_hypervisor(task)

    def get_deploy_steps(self, task: TaskManager) -> list[dict[str, Any]]:
        """List the two steps below."""
        return steps.in_order(task, super().get_deploy_steps(task))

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
        """Have the image service take in the image, and wait if that takes time."""
        if reason := fallback.pending(task):
            return fallback.defer(task, reason)
        if obstacle := steps.obstacle(task):
            raise obstacle
        source = images.source_of(task.node, task.context)
        service = client.connect(on_upload=lambda upload: progress.show(task, upload))
        image = through_outages(lambda: source.send(service))
        progress.show(task, image)
        record.set_image(task.node, image.name)
        if images.is_ready(image):
            return None
        # A repeated step keeps its deadline.
        if record.wait(task.node) is None:
            record.start_wait(task.node)
        return str(states.DEPLOYWAIT)

    @base.deploy_step(priority=steps.DEPLOY_PRIORITY)
    @task_manager.require_exclusive_lock
    def deploy(self, task: TaskManager) -> str:
        """Start the hypervisor, and wait until the operating system is booting."""
        node = task.node
        service = client.connect()
        network_data.complete(task)
        drive = config_drive.render(node)
        image = through_outages(lambda: service.image(record.image(node)))
        owner = images.deployer(node, image)
        formats.check(image.format if image else None)
        if drive and image and image.sector_size == large_sectors.SECTOR_BYTES:
            drive = large_sectors.convert(drive)
        settings = policy.of(node)

        def create() -> client.Credentials:
            # Also on a retry: the attempt before may have lost only its answer.
            revocation.revoke_all(service, node)
            return service.create_deployment(
                image=record.image(node),
                node=node.uuid,
                config_drive=drive,
                root_device=root_device.hints(node),
                policy=settings,
                owner=owner,
                creator=orphans.creator(),
            )

        # An earlier step, or someone at the BMC during a long import, may have powered it on.
        power.switch_off(task)
        if node.driver_internal_info.get("agent_start_attempted"):
            task.driver.boot.clean_up_ramdisk(task)
        # First, so that a conductor that dies from here on leaves a sign to clean up.
        record.begin(node)
        credentials = through_outages(create)
        record.set_deployment(node, credentials.deployment)
        record.set_policy(node, settings)
        if settings["policy"] == policy.RESIDENT:
            record.set_hidden(node, devices.hidden(node))
        guard.remember(node)
        LOG.info("Node %s runs deployment %s", node.uuid, credentials.deployment)

        network.before_hypervisor(task)
        task.driver.boot.prepare_hypervisor(task, credentials)
        manager_utils.node_power_action(task, states.POWER_ON)
        record.start_wait(node)
        return str(states.DEPLOYWAIT)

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
        """Boot the agent for service steps, once the disk is whole."""
        boot.refuse_while_copying(task, "run service steps in the agent")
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
        if not (is_unbegun or record.is_copying(node) or journal.is_requested(node)):
            super().tear_down_service(task)

    def heartbeat(self, task: TaskManager, *args: Any, **kwargs: Any) -> None:
        """Take an agent's heartbeat, except during our steps, which no agent may advance."""
        if waiting.is_waiting(task.node) or journal.is_open(task.node):
            LOG.warning("Ignoring a heartbeat from node %s, which runs no agent", task.node.uuid)
        else:
            super().heartbeat(task, *args, **kwargs)

    _poll_departed = departure.Watch().poll
    _poll_resident = resident.Watch().poll

    @every_poll("waiting for an import or boot", provision_state=states.DEPLOYWAIT)
    def _poll_waiting(self, task: TaskManager, manager: Any, context: Any) -> None:
        with contained(task):
            waiting.poll(task, manager._spawn_worker, manager.conductor.id)

    _finishing = finishing.Watch()
    _poll_copying, _poll_leaving = _finishing.copying, _finishing.leaving

    @periodics.periodic(spacing=guard.SPACING_SECONDS)
    def _guard_interfaces(self, manager: Any, context: Any) -> None:
        guard.sweep(manager, context)

    _watch = upkeep.Watch()
    _poll_revoking, _poll_ended, _poll_abandoned = _watch.revoke, _watch.tidy, _watch.fail_abandoned
    _poll_orphans = orphans.Sweep().poll
    _transfers = watch.Watch()
    _poll_transfers, _poll_unbegun = _transfers.poll, _transfers.revive
