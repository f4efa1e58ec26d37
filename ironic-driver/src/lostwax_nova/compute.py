"""The compute driver's part: it has Ironic run the migration, and follows that to its end.

All the while the instance's task is ``migrating``, so the resource tracker counts it on both nodes,
and Nova heeds neither its power sync nor Ironic's events when a cold migration switches it off.
"""

import threading
from typing import Any

from nova import conf, exception, objects
from nova.compute import task_states
from nova.virt.ironic import driver
from oslo_log import log

from lostwax_nova import move
from lostwax_nova.books import Books, release_deleted
from lostwax_nova.data import LostwaxLiveMigrateData
from lostwax_nova.move import End, Move, Outcome
from lostwax_nova.nodes import IronicError, Nodes

LOG = log.getLogger(__name__)

_WITH_CONDUCTOR = "accepted"
_UNBEGUN = ("queued", "preparing")
_BEGUN = "running"


class _Flight:
    """What other requests share with the thread that follows a migration."""

    def __init__(self) -> None:
        self.cancel = threading.Event()
        self.idle = threading.Event()
        self.idle.set()


class MigratingDriver(driver.IronicDriver):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._nodes = Nodes(lambda: self.ironic_connection)
        self._flights: dict[str, _Flight] = {}
        """Each instance's latest, until it is destroyed."""
        self._stopping = threading.Event()

    def check_can_live_migrate_destination(
        self, context: Any, instance: Any, *args: Any, **options: Any
    ) -> LostwaxLiveMigrateData:
        """All checks are made here, since Nova buries those of the source in words of its own."""
        try:
            if instance.host != conf.CONF.host:
                raise move.Unfit(
                    "a bare-metal instance migrates only among the nodes of its own compute "
                    "service. Name no host, and start nova-conductor as lostwax_nova.conductor."
                )
            wish = move.check(self._nodes, instance.node, context.global_request_id)
            if any(mapping.is_volume for mapping in instance.get_bdms()):
                raise move.Unfit("the instance's volumes would be left behind. Detach them first.")
        except (move.Unfit, IronicError) as error:
            raise exception.MigrationPreCheckError(reason=str(error)) from error
        # Ironic moves the ports. Given none, Nova neither binds them nor waits for them.
        return LostwaxLiveMigrateData(
            target_node=wish.target,
            cold=wish.cold,
            choices=list(wish.choices),
            resource_class=wish.resource_class,
            vifs=[],
        )

    def check_can_live_migrate_source(
        self, context: Any, instance: Any, dest_check_data: Any, block_device_info: Any = None
    ) -> Any:
        return dest_check_data

    def cleanup_live_migration_destination_check(self, context: Any, dest_check_data: Any) -> None:
        """The check leaves nothing behind."""

    def pre_live_migration(
        self,
        context: Any,
        instance: Any,
        block_device_info: Any,
        network_info: Any,
        disk_info: Any,
        migrate_data: Any,
    ) -> Any:
        # Else a shutdown would wait for Nova's routine at the destination, which is never called.
        self.virtapi._compute._end_pending_dest_live_migration_task(instance.uuid)
        # Before the migration is `running`, which is when an abort can reach the driver.
        self._flights[instance.uuid] = _Flight()
        return migrate_data

    def live_migration(
        self,
        context: Any,
        instance: Any,
        dest: str,
        post_method: Any,
        recover_method: Any,
        block_migration: bool = False,
        migrate_data: Any = None,
    ) -> None:
        """`Books` stands in for Nova's two callbacks."""
        migration = migrate_data.migration
        way, books = self._way(migration), Books(context, instance, migration)
        flight = self._flights.setdefault(instance.uuid, _Flight())
        flight.idle.clear()
        outcome = Outcome(End.CANCELLED) if flight.cancel.is_set() else None
        if not outcome:
            way.begin(cold=migrate_data.is_cold)
        self._follow(instance, way, books, outcome)

    def live_migration_abort(self, instance: Any) -> None:
        if flight := self._flights.get(instance.uuid):
            flight.cancel.set()

    def destroy(self, context: Any, instance: Any, *args: Any, **options: Any) -> None:
        # In a hand-over no node has the instance, and Nova would take it for gone while it runs on.
        if flight := self._flights.get(instance.uuid):
            flight.cancel.set()
            if not flight.idle.wait(conf.CONF.long_rpc_timeout) or self._stopping.is_set():
                raise exception.MigrationError(reason="it has not ended. Delete the server again.")
        super().destroy(context, instance, *args, **options)
        self._flights.pop(instance.uuid, None)

    def process_instances_at_startup(self, context: Any, instances: Any) -> Any:
        """Take up the migrations that a restart has cut, and keep Nova from resetting them."""
        instances = super().process_instances_at_startup(context, instances)
        by_uuid = {each.uuid: each for each in instances}
        filters = {
            "source_compute": conf.CONF.host,
            "migration_type": objects.fields.MigrationType.LIVE_MIGRATION,
            "status": [_WITH_CONDUCTOR, *_UNBEGUN, _BEGUN],
        }
        try:
            release_deleted(context, filters)
        except Exception:
            LOG.exception("Deleted servers may hold nodes in Placement until the next start")
        for migration in objects.MigrationList.get_by_filters(context, filters):
            if not (instance := by_uuid.get(migration.instance_uuid)):
                continue
            if instance.task_state == task_states.MIGRATING:
                del by_uuid[instance.uuid]
            if migration.status != _WITH_CONDUCTOR:
                self._resume(context, instance.obj_clone(), migration)
        return objects.InstanceList(context, objects=list(by_uuid.values()))

    def cleanup_host(self, host: str) -> None:
        """Let go of the migrations. They go on in Ironic, and the next start takes them up."""
        self._stopping.set()
        super().cleanup_host(host)

    def _way(self, migration: Any) -> Move:
        return Move(
            self._nodes, migration.instance_uuid, migration.source_node, migration.dest_node
        )

    def _resume(self, context: Any, instance: Any, migration: Any) -> None:
        LOG.info("Taking up the live migration %s", migration.uuid, instance=instance)
        outcome = None
        if migration.status in _UNBEGUN:
            outcome = Outcome(End.FAILED, "nova-compute restarted before it began. Ask again.")
        flight = self._flights[instance.uuid] = _Flight()
        flight.idle.clear()
        work = (instance, self._way(migration), Books(context, instance, migration), outcome)
        threading.Thread(target=self._follow, args=work, daemon=True).start()

    def _follow(self, instance: Any, way: Move, books: Books, outcome: Outcome | None) -> None:
        """No error ends this: only Ironic knows where the instance is, and it has the time-out."""
        flight = self._flights[instance.uuid]
        while not self._stopping.wait(conf.CONF.ironic.api_retry_interval):
            try:
                seen = outcome or way.look(flight.cancel.is_set())
                if not isinstance(seen, Outcome):
                    books.note(seen)
                    continue
                outcome = seen
                # The power sync reads this cache, in which the source may still have the instance.
                self.get_available_nodes(refresh=True)
                books.close(outcome)
                break
            except Exception:
                LOG.exception("Cannot follow the live migration for now", instance=instance)
        flight.idle.set()
