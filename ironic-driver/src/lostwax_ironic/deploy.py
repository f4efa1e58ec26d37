"""The ``lostwax`` deploy interface."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import tenacity
from ironic.common import exception, states
from ironic.conductor import periodics, task_manager
from ironic.conductor import utils as manager_utils
from ironic.conductor.task_manager import TaskManager
from ironic.drivers import base
from ironic.drivers.modules import agent_base
from oslo_log import log

from lostwax_ironic import (
    boot,
    client,
    conf,
    config_drive,
    finishing,
    handover,
    images,
    large_sectors,
    policy,
    record,
    request,
    revocation,
    root_device,
    waiting,
)
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import ServiceUnreachable
from lostwax_ironic.record import Phase

LOG = log.getLogger(__name__)

_T = TypeVar("_T")
_Condition = Callable[[Mapping[str, Any]], bool]
"""A test of a node's ``driver_internal_info``."""


def _in(phase: Phase) -> _Condition:
    return lambda info: record.phase(info) is phase


def _every_poll(purpose: str, *, when: _Condition = lambda _: True, **filters: object) -> Any:
    """Decorate a periodic task over the unlocked nodes that fit ``filters`` and ``when``."""
    return periodics.node_periodic(
        purpose=purpose,
        spacing=lambda: CONF.lostwax.poll_interval,
        filters={"reserved": False, **filters},
        predicate_extra_fields=["driver_internal_info"],
        predicate=lambda node: when(node.driver_internal_info),
    )


class LostwaxDeploy(agent_base.AgentBaseMixin, agent_base.HeartbeatMixin, base.DeployInterface):
    """Boots the instance under the hypervisor, which fills the disk behind it.

    The mixins bring the agent's cleaning: without them Ironic would hand on disks unerased.
    """

    def get_properties(self) -> dict[str, Any]:
        """Describe the ``driver_info`` fields: all belong to the boot interface."""
        return {}

    def validate(self, task: TaskManager) -> None:
        """Check all that can be checked without the network."""
        conf.endpoint()
        request.validate(task)
        task.driver.boot.validate(task)

    @task_manager.require_exclusive_lock
    def prepare(self, task: TaskManager) -> None:
        """Stop what ran on the node before. Take-over and adoption leave it running."""
        if task.node.provision_state == states.DEPLOYING:
            task.driver.network.validate(task)
            manager_utils.node_power_action(task, states.POWER_OFF)
            # A rebuild comes here without a tear-down.
            revocation.end_deployment(task.node)
            record.forget(task.node)

    @base.deploy_step(priority=110)
    @task_manager.require_exclusive_lock
    def import_image(self, task: TaskManager) -> str | None:
        """Have the image service take in the image, and wait if that takes time."""
        source = images.source_of(task.node, task.context)
        image = _through_outages(lambda: source.send(client.connect()))
        record.set_image(task.node, image.name)
        if images.is_ready(image):
            return None
        # A repeated step keeps its deadline.
        if record.wait(task.node) is None:
            record.start_wait(task.node)
        return str(states.DEPLOYWAIT)

    @base.deploy_step(priority=100)
    @task_manager.require_exclusive_lock
    def deploy(self, task: TaskManager) -> str:
        """Start the hypervisor, and wait until the operating system is booting."""
        node = task.node
        service = client.connect()
        drive = config_drive.render(node)
        image = _through_outages(lambda: service.image(record.image(node)))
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
                owner=handover.owner_of(node),
            )

        # An earlier step, or someone at the BMC during a long import, may have powered it on.
        manager_utils.node_power_action(task, states.POWER_OFF)
        # First, so that a conductor that dies from here on leaves a sign to clean up.
        record.set_phase(node, Phase.COPYING)
        credentials = _through_outages(create)
        record.set_deployment(node, credentials.deployment)
        record.set_policy(node, settings)
        LOG.info("Node %s runs deployment %s", node.uuid, credentials.deployment)

        task.driver.network.configure_tenant_networks(task)
        task.driver.boot.prepare_hypervisor(task, credentials)
        manager_utils.node_power_action(task, states.POWER_ON)
        record.start_wait(node)
        return str(states.DEPLOYWAIT)

    def clean_up(self, task: TaskManager) -> None:
        """Revoke, power off and eject: after a failure or an abort, and before a tear-down."""
        node = task.node
        cause = node.last_error
        revocation.end_deployment(node)
        try:
            super().clean_up(task)
        finally:
            # Every power action clears last_error, which says why the deployment failed.
            node.last_error = cause
            node.save()

    @task_manager.require_exclusive_lock
    def tear_down(self, task: TaskManager) -> str:
        """Forget the deployment, which ``clean_up`` has ended."""
        record.forget(task.node)
        return str(super().tear_down(task))

    def prepare_service(self, task: TaskManager) -> Any:
        """Boot the agent for service steps, once the disk is whole."""
        boot.refuse_while_copying(task, "run service steps in the agent")
        return super().prepare_service(task)

    def tear_down_service(self, task: TaskManager) -> None:
        """Boot the instance again after service steps. During the copy it never stopped."""
        if not record.is_copying(task.node):
            super().tear_down_service(task)

    def heartbeat(self, task: TaskManager, *args: Any, **kwargs: Any) -> None:
        """Take an agent's heartbeat, except during our steps, which no agent may advance."""
        if waiting.is_waiting(task.node):
            LOG.warning("Ignoring a heartbeat from node %s, which runs no agent", task.node.uuid)
        else:
            super().heartbeat(task, *args, **kwargs)

    @_every_poll("waiting for an import or boot", provision_state=states.DEPLOYWAIT)
    def _poll_waiting(self, task: TaskManager, manager: Any, context: Any) -> None:
        with _contained(task):
            waiting.poll(task, manager._spawn_worker)

    @_every_poll(
        "finishing a copy",
        when=_in(Phase.COPYING),
        provision_state=states.ACTIVE,
        maintenance=False,
    )
    def _poll_copying(self, task: TaskManager, manager: Any, context: Any) -> None:
        with _contained(task):
            finishing.poll(task)

    @_every_poll("seeing a hypervisor off", when=record.is_leaving, provision_state=states.ACTIVE)
    def _poll_leaving(self, task: TaskManager, manager: Any, context: Any) -> None:
        with _contained(task):
            finishing.see_off(task)

    @_every_poll("revoking a deployment", when=_in(Phase.REVOKING))
    def _poll_revoking(self, task: TaskManager, manager: Any, context: Any) -> None:
        with _contained(task):
            revocation.catch_up(task)

    @_every_poll("cleaning up", when=_in(Phase.COPYING), provision_state=states.DEPLOYFAIL)
    def _poll_interrupted(self, task: TaskManager, manager: Any, context: Any) -> None:
        """Clean up after a conductor that died in a step: Ironic only marks the node failed."""
        with _contained(task):
            task.upgrade_lock(retry=False)
            if task.node.provision_state == states.DEPLOYFAIL and record.is_copying(task.node):
                self.clean_up(task)


def _through_outages(call: Callable[[], _T]) -> _T:
    """Repeat ``call`` while the image service is unreachable, up to the configured time."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(ServiceUnreachable),
        stop=tenacity.stop_after_delay(CONF.lostwax.outage_timeout),
        wait=tenacity.wait_fixed(CONF.lostwax.poll_interval),
        reraise=True,
    )
    return retrying(call)


@contextmanager
def _contained(task: TaskManager) -> Iterator[None]:
    """Keep one node's trouble from ending a periodic task's round over all nodes."""
    try:
        yield
    except (exception.NodeLocked, exception.NodeNotFound):
        raise
    except exception.IronicException as error:
        LOG.warning("Will look at node %s again. %s", task.node.uuid, error)
    except Exception:
        LOG.exception("Will look at node %s again after an unexpected error", task.node.uuid)
