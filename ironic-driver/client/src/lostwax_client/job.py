"""Start a transfer, and tell its news from those of the one before."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from osc_lib.exceptions import CommandError

from lostwax_client.operations import Node, Operations
from lostwax_client.transfer import Transfer

_TARGET = "driver_info/lostwax_migration_target"
_COLD = "driver_info/lostwax_migration_cold"
_SERVICE = ("servicing", "service wait", "service failed")
_NOVAS_FAILURES = ("error", "failed", "cancelled")


@dataclass
class Job:
    """A transfer that was asked for. ``node`` is its source, as it was before."""

    cloud: Operations
    node: Node
    kind: str
    through_nova: bool = False
    latest: Transfer | None = None
    """Unset until the source shows it."""

    def look(self) -> Transfer:
        """Return how far it is. It has ended once Nova, if that has a part, thinks so too."""
        # Read first: Nova's end then implies that the node shows its own.
        novas = self.through_nova and self.cloud.novas_verdict(str(self.node.instance_uuid))
        node = self.cloud.node(self.node.uuid)
        shown, before = node.transfer, self.node.transfer
        if self.latest is None:
            is_ours = shown and (before is None or shown.id != before.id)
        else:
            is_ours = shown and shown.id == self.latest.id
        if is_ours:
            self.latest = shown
        elif self.latest and self.latest.is_open:
            problem = f"{node.name} shows another transfer by now: see the node's history"
            self.latest = replace(self.latest, state="failed", error=problem)

        now = self.latest or Transfer("", self.kind, "source", "preparing")
        if novas in _NOVAS_FAILURES and now.state not in ("failed", "cancelled"):
            problem = f"Nova's migration is {novas}: see `openstack server event list`"
            return replace(now, state="failed", error=problem)
        if novas and novas not in ("completed", *_NOVAS_FAILURES) and not now.is_open:
            return replace(now, state="handing_over")
        if not (self.latest or self.through_nova or node.is_locked or node.state in _SERVICE):
            problem = node.last_error or "Ironic did not run the step: check the deploy interface"
            return replace(now, state="failed", error=problem)
        return now


def start(cloud: Operations, node: Node, kind: str, arguments: Mapping[str, object]) -> Job:
    """Run the service step of this kind."""
    _check_active(node)
    cloud.run_step(node, "lostwax_migrate" if kind == "migration" else f"lostwax_{kind}", arguments)
    return Job(cloud, node, kind)


def migrate(
    cloud: Operations,
    node: Node,
    *,
    to: Node | None = None,
    cold: bool = False,
    dry_run: bool = False,
    downtime_ms: int | None = None,
) -> Job:
    """Start a migration: through Nova, if it would otherwise lose track of its instance."""
    if dry_run or not node.is_novas:
        options = {"cold": cold, "dry_run": dry_run, "downtime_ms": downtime_ms}
        return start(cloud, node, "migration", {"destination": to and to.uuid, **options})
    _check_active(node)
    if downtime_ms:
        raise CommandError(f"Nova owns the instance on {node.name}, and knows no --downtime.")
    request_id = f"req-{uuid.uuid4()}"
    marks = {_TARGET: to.uuid} if to else {}
    if cold:
        # It names the request, so one that is left behind cannot make another shut the node down.
        marks[_COLD] = request_id
    if marks:
        cloud.change(node, marks)
    try:
        cloud.live_migrate(str(node.instance_uuid), request_id)
    except CommandError:
        # They must not steer a later migration. If Nova has read them, they are gone already.
        if marks:
            with suppress(CommandError):
                cloud.change(node, dict.fromkeys(marks))
        raise
    return Job(cloud, node, "migration", through_nova=True)


def running(cloud: Operations, node: Node) -> Job | None:
    """Return the open transfer that a node has either part in."""
    transfer = node.transfer
    if transfer is None or not transfer.is_open:
        return None
    source = cloud.node(str(transfer.peer)) if transfer.role == "destination" else node
    return Job(cloud, source, transfer.kind, latest=transfer)


def _check_active(node: Node) -> None:
    if node.transfer and node.transfer.is_open:
        raise CommandError(
            f"{node.name} has a {node.transfer.kind} already: follow it with `openstack lostwax "
            "status --watch`, or end it with `openstack lostwax migrate --cancel`."
        )
    if node.state != "active":
        raise CommandError(f"{node.name} is {node.state}, but must be active.")
