"""Nova's and Placement's records of one migration.

Nova's own routines for a migration's end take the host for the machine: they record the host's
first node, and bind the Neutron ports to the host. Ironic has bound those to the new node already.
"""

from contextlib import suppress
from typing import Any

from nova import conf, exception, objects
from nova.compute import task_states, utils, vm_states
from nova.objects.fields import NotificationAction, NotificationPhase
from nova.scheduler.client import report
from oslo_log import log

from lostwax_nova.move import End, Outcome
from lostwax_nova.nodes import Transfer

LOG = log.getLogger(__name__)

_EVENT = "compute_lostwax_migrate"
_STATUS = {
    End.MOVED: "completed",
    End.CANCELLED: "cancelled",
    End.FAILED: "failed",
    End.LOST: "error",
}


def release_deleted(context: Any, filters: dict[str, Any]) -> None:
    """Free the sources of the migrations that fit, and whose servers have been deleted.

    While the compute service is down, Nova's API deletes a server itself, with the record of its
    migration. It frees only the server's own allocation, and nothing ever frees the other.
    """
    placement = report.report_client_singleton()
    of_deleted = context.elevated(read_deleted="only")
    for each in objects.MigrationList.get_by_filters(of_deleted, filters):
        placement.delete_allocation_for_instance(
            context, each.uuid, consumer_type="migration", force=True
        )


class Books:
    def __init__(self, context: Any, instance: Any, migration: Any) -> None:
        self._context = context
        self._instance = instance
        self._migration = migration
        self._placement = report.report_client_singleton()
        self._noted = Transfer()

    def note(self, transfer: Transfer) -> None:
        """Keep the figures of ``openstack server migration show`` current."""
        if transfer == self._noted or not (progress := transfer.progress):
            return
        self._migration.memory_total = progress["memory_bytes"]
        self._migration.memory_processed = progress["memory_sent_bytes"]
        self._migration.disk_total = progress["disk_bytes"]
        self._migration.disk_processed = progress["disk_sent_bytes"]
        self._migration.save()
        self._instance.progress = int(transfer.percent or 0)
        self._instance.save()
        self._noted = transfer

    def close(self, outcome: Outcome) -> None:
        """Every step can be repeated, and the migration stays open until Placement is right."""
        try:
            self._instance.refresh()
        except exception.InstanceNotFound:
            self._release_source()
            return
        has_moved = outcome.end is End.MOVED
        action = (
            NotificationAction.LIVE_MIGRATION_POST
            if has_moved
            else NotificationAction.LIVE_MIGRATION_ROLLBACK
        )
        self._notify(action, NotificationPhase.START)
        if has_moved:
            self._record_destination()
            self._release_source()
        else:
            self._return_to_source()
        self._report(outcome)
        self._migration.status = _STATUS[outcome.end]
        self._migration.save()
        self._end_task(outcome)
        self._notify(action, NotificationPhase.END)

    def _record_destination(self) -> None:
        node = objects.ComputeNode.get_by_host_and_nodename(
            self._context, self._instance.host, self._migration.dest_node
        )
        self._instance.node = node.hypervisor_hostname
        self._instance.compute_id = node.id
        self._instance.save()

    # While it runs, the migration holds the source in Placement, and the instance the destination.

    def _release_source(self) -> None:
        self._placement.delete_allocation_for_instance(
            self._context, self._migration.uuid, consumer_type="migration", force=False
        )
        self._confirm_release()

    def _return_to_source(self) -> None:
        if self._holds_source():
            self._placement.move_allocations(
                self._context, self._migration.uuid, self._instance.uuid
            )
        self._confirm_release()

    def _holds_source(self) -> bool:
        held = self._placement.get_allocs_for_consumer(self._context, self._migration.uuid)
        return bool(held["allocations"])

    def _confirm_release(self) -> None:
        """Placement's client only logs some of its failures."""
        if self._holds_source():
            raise exception.MigrationError(reason="Placement did not take the change")

    def _report(self, outcome: Outcome) -> None:
        """Put the cause where ``openstack server event show`` finds it."""
        event = utils.EventReporter(self._context, _EVENT, conf.CONF.host, self._instance.uuid)
        with suppress(exception.MigrationError, exception.InstanceActionNotFound), event:
            if outcome.cause:
                LOG.error("The live migration failed: %s", outcome.cause, instance=self._instance)
                error = exception.MigrationError(reason=outcome.cause)
                utils.add_instance_fault_from_exc(self._context, self._instance, error)
                raise error

    def _end_task(self, outcome: Outcome) -> None:
        # Any other task, such as a deletion, is not ours to end.
        if self._instance.task_state != task_states.MIGRATING:
            return
        if outcome.end is End.LOST:
            self._instance.vm_state = vm_states.ERROR
        self._instance.task_state = None
        self._instance.progress = 0
        with suppress(exception.UnexpectedTaskStateError):
            self._instance.save(expected_task_state=[task_states.MIGRATING])

    def _notify(self, action: str, phase: str) -> None:
        utils.notify_about_instance_action(
            self._context, self._instance, conf.CONF.host, action, phase, best_effort=True
        )
