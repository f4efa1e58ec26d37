"""Revoke the deployments that no node has on record, such as those of a deleted node.

Several Ironics may share an image service, so each deployment names a conductor as its creator,
and an Ironic touches only those of its own. Revoking twice does no harm: every conductor sweeps.
"""

from contextlib import suppress
from typing import Any

from ironic.common import exception
from ironic.conductor import periodics
from ironic.db import api as db_api
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import client, journal, kin, polling, record
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import BadOption, Conflict, NotFound, ServiceError

LOG = log.getLogger(__name__)

IN_TRANSIT = "cold-migration-"
"""How the name of an image starts that carries a disk from one node to another."""

_LOOKS_PER_TIMEOUT = 4


def creator() -> str | None:
    """Return a name that only this Ironic knows as its own."""
    names = _conductors()
    return names[0] if names else None


def is_ours(name: str | None) -> bool:
    """Tell whether ``creator`` may have returned this name."""
    return name in _conductors()


def _conductors() -> list[str]:
    """Name the database's conductors, the liveliest first. A host's name alone is not unique."""
    rows = db_api.get_instance().get_conductor_list(sort_key="updated_at", sort_dir="desc")
    return [f"{row.hostname[:200]} since {row.created_at.isoformat()}" for row in rows]


class Sweep:
    """Holds the periodic task, and what it has seen."""

    def __init__(self) -> None:
        self._sightings = polling.Sightings[str]()
        self._ended = polling.Sightings[tuple[str, str | None]]()

    @periodics.periodic(spacing=lambda: CONF.lostwax.orphan_timeout / _LOOKS_PER_TIMEOUT)
    def poll(self, manager: Any, context: Any) -> None:
        """Look once. The time limit leaves room to enroll and adopt a deleted node again."""
        ours = _conductors()
        try:
            service = client.connect()
            unknown = [
                deployment.id
                for deployment in service.live_deployments()
                if deployment.creator in ours and not _is_on_record(context, deployment)
            ]
            for orphan in self._sightings.lasting(unknown, CONF.lostwax.orphan_timeout):
                service.revoke(orphan)
                LOG.warning("Revoked deployment %s, which no node has on record", orphan)
            self._delete_transfers(service, ours)
        except (ServiceError, BadOption) as error:
            LOG.warning("Will look for orphaned deployments again. %s", error)

    def _delete_transfers(self, service: client.Client, ours: list[str]) -> None:
        """Delete those that have ended, and the images of cold migrations."""
        transfers, checkpoints = service.transfers(), service.checkpoints()
        # By the migrations and restores of a saved instance, a restore finds where that runs now.
        saved = kin.of((each.deployment for each in checkpoints), transfers, checkpoints)
        ended = [
            (each.id, each.name)
            for each in transfers
            if each.creator in ours and not each.is_open and each.destination not in saved
        ]
        for transfer, name in self._ended.lasting(ended, CONF.lostwax.orphan_timeout):
            # The service keeps an image that a deployment needs. Another conductor may be quicker.
            with suppress(Conflict, NotFound):
                if name and name.startswith(IN_TRANSIT):
                    with suppress(NotFound):
                        service.delete_image(name)
                service.delete_transfer(transfer)


def _is_on_record(context: Any, deployment: client.Deployment) -> bool:
    try:
        node = Node.get_by_uuid(context, deployment.node)
    except exception.NodeNotFound:
        return False
    check = record.check(node)
    is_its_check = check is not None and check.deployment == deployment.id
    return is_its_check or journal.is_open(node) or record.has_deployment(node, deployment.id)
