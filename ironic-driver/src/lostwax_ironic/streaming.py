"""What the deploy interfaces share: the import, the deployment, and the wait for the OS."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ironic.common import states
from ironic.conductor import task_manager, utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base
from oslo_log import log

from lostwax_ironic import (
    client,
    ending,
    fence_wish,
    file_urls,
    formats,
    guard,
    images,
    network,
    orphans,
    policy,
    power,
    progress,
    record,
    revocation,
    steps,
    stored,
    verdict,
    waiting,
)
from lostwax_ironic.polling import contained, every_poll, through_outages

LOG = log.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """What a deployment is made of, beside its image."""

    config_drive: bytes | None
    root_device: Mapping[str, str | bool]
    policy: policy.Policy
    fence: Mapping[str, object] | None = None


class StreamingDeploy(base.DeployInterface):
    """Boots the instance at once, from a disk that the image service fills behind it.

    A hypervisor does the filling, or whatever else speaks its protocol. The boot interface starts
    that, in ``prepare_hypervisor``.
    """

    def __init__(self) -> None:
        super().__init__()
        file_urls.mend()
        stored.register()

    @abstractmethod
    def _adopt(self, task: TaskManager) -> None:
        """Take on record what already runs on the node."""

    @abstractmethod
    def _order(self, task: TaskManager, image: client.Image | None) -> Order:
        """Describe the deployment, or refuse it. The node has not been touched yet."""

    @abstractmethod
    def _connect(self, task: TaskManager) -> None:
        """Set up the networks and devices of a node that is off, and has its deployment."""

    def judge_boot(
        self, task: TaskManager, deployment: client.Deployment, elapsed: float
    ) -> verdict.Verdict:
        """Judge a node that was powered on ``elapsed`` seconds ago."""
        return verdict.of_boot(deployment, elapsed)

    @task_manager.require_exclusive_lock
    def prepare(self, task: TaskManager) -> None:
        """Stop what ran on the node before. Take-over and adoption leave it running."""
        node = task.node
        if node.provision_state == states.ADOPTING:
            self._adopt(task)
        elif node.provision_state == states.DEPLOYING:
            task.driver.network.validate(task)
            self._make_way(task)

    def _make_way(self, task: TaskManager) -> None:
        node = task.node
        if node.power_state != states.POWER_OFF:
            ending.stop(task)
        # A rebuild comes here without a tear-down.
        revocation.end_deployment(node)
        network.after_hypervisor(task)
        # Until the new deployment has its media, a start would boot the old disk with no fence.
        record.forget(node, keeps_fence=fence_wish.is_wanted(node))
        progress.clear(node)

    def get_deploy_steps(self, task: TaskManager) -> list[dict[str, Any]]:
        """List the two steps below."""
        return steps.in_order(task, super().get_deploy_steps(task))

    @base.deploy_step(priority=steps.IMPORT_PRIORITY)
    @task_manager.require_exclusive_lock
    def import_image(self, task: TaskManager) -> str | None:
        """Have the image service take in the image, and wait if that takes time."""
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
        """Power the node on for a new deployment, and wait until the OS is booting."""
        node = task.node
        service = client.connect()
        image = through_outages(lambda: service.image(record.image(node)))
        owner = images.deployer(node, image)
        formats.check(image.format if image else None)
        order = self._order(task, image)

        def create() -> client.Credentials:
            # Also on a retry: the attempt before may have lost only its answer.
            revocation.revoke_all(service, node)
            return service.create_deployment(
                image=record.image(node),
                node=node.uuid,
                config_drive=order.config_drive,
                root_device=order.root_device,
                policy=order.policy,
                owner=owner,
                creator=orphans.creator(),
                fence=order.fence,
            )

        # An earlier step, or someone at the BMC during a long import, may have powered it on.
        power.switch_off(task)
        if node.driver_internal_info.get("agent_start_attempted"):
            task.driver.boot.clean_up_ramdisk(task)
        # First, so that a conductor that dies from here on leaves a sign to clean up.
        record.begin(node)
        credentials = through_outages(create)
        record.set_deployment(node, credentials.deployment)
        record.set_policy(node, order.policy)
        guard.remember(node)
        LOG.info("Node %s runs deployment %s", node.uuid, credentials.deployment)

        self._connect(task)
        task.driver.boot.prepare_hypervisor(task, credentials)
        manager_utils.node_power_action(task, states.POWER_ON)
        record.start_wait(node)
        return str(states.DEPLOYWAIT)

    @every_poll("waiting for an import or boot", provision_state=states.DEPLOYWAIT)
    def _poll_waiting(self, task: TaskManager, manager: Any, context: Any) -> None:
        with contained(task):
            waiting.poll(task, manager._spawn_worker, manager.conductor.id)
