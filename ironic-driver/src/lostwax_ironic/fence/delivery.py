"""Keep the image service's rules current, as clusters change and as the operator says.

It locks no node for that, so a tenant who keeps one busy cannot hold on to old rules.
"""

from typing import Any

from ironic.conductor import periodics
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import client, progress
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadField, BadOption, ServiceError
from lostwax_ironic.fence import rounds, rules
from lostwax_ironic.record_types import Fence

LOG = log.getLogger(__name__)


class Watch:
    """Holds the periodic task, and what it has sent. Sending that again changes nothing."""

    def __init__(self) -> None:
        self._sent: dict[str, tuple[int, int]] = {}
        """For each deployment, a hash of its rules and the epoch that they got."""

    @periodics.periodic(spacing=lambda: CONF.lostwax.poll_interval)
    def poll(self, manager: Any, context: Any) -> None:
        """Look once at all of this conductor's fences."""
        nodes = rounds.fenced_nodes(manager)
        if not nodes:
            return
        try:
            live = {each.id: each for each in client.connect().live_deployments()}
        except (ServiceError, BadOption) as error:
            LOG.warning("Will look at the fences again. %s", error)
            return
        self._sent = {id_: sent for id_, sent in self._sent.items() if id_ in live}
        clusters = rules.Clusters()

        def look(task: TaskManager, fence: Fence) -> None:
            if fence.deployment in live:
                self._update(task, fence, live[fence.deployment], clusters)

        rounds.visit(context, nodes, look)

    def _update(
        self,
        task: TaskManager,
        fence: Fence,
        deployment: client.Deployment,
        clusters: rules.Clusters,
    ) -> None:
        if deployment.fence is None:
            return
        try:
            operators = rules.of_operator(task.node)
        except BadField as error:
            # A slip must neither cut the instance off nor keep a former member in its rules.
            LOG.warning("The fence of node %s keeps its networks. %s", task.node.uuid, error)
            operators = {"networks": deployment.fence.networks, "vlans": deployment.fence.vlans}
        wanted = clusters.rules(fence, operators)
        digest = hash(repr(wanted))
        if self._sent.get(deployment.id) != (digest, deployment.fence.epoch):
            deployment = client.connect().set_fence(deployment.id, wanted)
            if deployment.fence:
                self._sent[deployment.id] = digest, deployment.fence.epoch
        if progress.lags_behind_fence(task.node, deployment):
            progress.show(task, deployment)
