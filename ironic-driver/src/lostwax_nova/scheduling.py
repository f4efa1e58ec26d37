"""The conductor's part: it finds a bare-metal instance another node of the same compute service.

Nova's own task has the scheduler pass over the source's *host*, which all of those nodes share, and
then binds the instance's ports to a host. Instances of other drivers still take that way.
"""

from contextlib import suppress
from importlib import import_module
from typing import Any

import oslo_messaging  # type: ignore[import-untyped]
from nova import exception, objects, utils
from nova.conductor import manager
from nova.conductor.tasks import live_migrate
from nova.objects.fields import HVType


class LiveMigrationTask(live_migrate.LiveMigrationTask):  # type: ignore[misc]
    def _find_destination(self) -> Any:
        source = objects.ComputeNode.get_by_host_and_nodename(
            self.context, self.source, self.instance.node
        )
        if source.hypervisor_type != HVType.IRONIC:
            return super()._find_destination()
        self.migrate_data = self._check_with_driver()
        selection = self._select(self.migrate_data)
        return selection.service_host, selection.nodename, selection.limits

    def _check_with_driver(self) -> Any:
        """Before the scheduler, whose "no valid host" would hide a refusal's reason."""
        try:
            return self.compute_rpcapi.check_can_live_migrate_destination(
                self.context,
                self.instance,
                self._requested_host(),
                self.block_migration,
                self.disk_over_commit,
                self.migration,
                None,
            )
        except exception.MigrationPreCheckError:
            raise
        except NotImplementedError as error:
            reason = f"set compute_driver = ironic_lostwax.IronicDriver on {self.source}."
            raise exception.MigrationPreCheckError(reason=reason) from error
        except Exception as error:
            # For any other kind, Nova would put an instance into ERROR that nothing has touched.
            reason = f"the compute service {self.source} could not check it: {error}"
            raise exception.MigrationPreCheckError(reason=reason) from error

    def _requested_host(self) -> Any:
        """The driver refuses any but the source's."""
        spec = self.request_spec
        wanted = spec.requested_destination if "requested_destination" in spec else None
        return wanted.host if wanted and "host" in wanted else self.source

    def _select(self, wish: Any) -> Any:
        """The source is no candidate, since the migration holds it in Placement."""
        spec = self._get_request_spec_for_select_destinations().obj_clone()
        spec.ignore_hosts = None
        spec.requested_destination.host = self.source
        if wish.claimed_class:
            spec.flavor.extra_specs = _claiming(spec.flavor.extra_specs, wish.claimed_class)
        for target in wish.targets:
            # For a request that names a host, the API has put that host's first node here.
            spec.requested_destination.node = target
            with suppress(exception.NoValidHost):
                return self._claim(spec)
        chosen = wish.target_node
        which = f"The chosen node {chosen} is not" if chosen else "No other node is"
        needs = "traits" if wish.claimed_class else "resource class and traits"
        raise exception.NoValidHost(reason=f"{which} free in Placement with the flavor's {needs}.")

    def _claim(self, spec: Any) -> Any:
        try:
            selections = self.query_client.select_destinations(
                self.context,
                spec,
                [self.instance.uuid],
                return_objects=True,
                return_alternates=False,
            )
        except oslo_messaging.MessagingException as error:
            raise exception.MigrationSchedulerRPCError(reason=str(error)) from error
        return selections[0][0]


def _claiming(extra_specs: dict[str, str], resource_class: str) -> dict[str, str]:
    """Return a flavor's specs for one node of another class. The instance keeps its flavor."""
    others = {k: value for k, value in extra_specs.items() if not k.startswith("resources:CUSTOM_")}
    return {**others, f"resources:{utils.normalize_rc_name(resource_class)}": "1"}


class ComputeTaskManager(manager.ComputeTaskManager):  # type: ignore[misc]
    def _build_live_migrate_task(
        self,
        context: Any,
        instance: Any,
        destination: str | None,
        block_migration: bool | None,
        disk_over_commit: bool | None,
        migration: Any,
        request_spec: Any = None,
    ) -> LiveMigrationTask:
        return LiveMigrationTask(
            *(context, instance, destination, block_migration, disk_over_commit, migration),
            *(self.compute_rpcapi, self.servicegroup_api, self.query_client, self.report_client),
            request_spec,
        )


class ConductorManager(manager.ConductorManager):  # type: ignore[misc]
    compute_task_mgr: Any

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        import_module("lostwax_nova.data")
        self.additional_endpoints.remove(self.compute_task_mgr)
        self.compute_task_mgr = ComputeTaskManager()
        self.additional_endpoints.append(self.compute_task_mgr)
