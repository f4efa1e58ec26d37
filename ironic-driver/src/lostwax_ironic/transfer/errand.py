"""The image service's side of a transfer."""

import time
from contextlib import suppress

from lostwax_ironic import client, devices, handover, orphans, record
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import NotFound, ServiceError
from lostwax_ironic.journal import Entry, Kind
from lostwax_ironic.resources import Transfer
from lostwax_ironic.transfer.turn import Turn

# When each transfer's hypervisors fell silent. A restart of the conductor only delays the verdict.
_silent_since: dict[str, float] = {}


def create(turn: Turn) -> Transfer:
    """Ask for the transfer that the source's journal describes."""
    node, entry = turn.node, turn.entry
    request: dict[str, object] = {"kind": entry.kind.value, "creator": orphans.creator()}
    if entry.kind is Kind.RESTORE:
        request |= {"checkpoint": entry.name, "node": node.uuid}
    elif entry.cold or entry.kind is Kind.SNAPSHOT:
        request |= {"kind": "snapshot", "name": entry.name, "owner": handover.owner_of(node)}
        request |= {"node": node.uuid} if entry.cold else {"source": record.deployment(node)}
    else:
        request |= {"source": record.deployment(node), "ignore_devices": devices.ignored(node)}
        request["downtime_ms"] = entry.downtime_ms
        if entry.kind is Kind.MIGRATION:
            request |= {"node": entry.peer, "dry_run": entry.dry_run}
        else:
            request["name"] = entry.name
    return client.connect().create_transfer(request)


def cancel_unheard_of(turn: Turn) -> None:
    """Cancel what an earlier ``create`` made, whose answer was lost. No node has booted for it."""
    service = client.connect()
    peer = None if turn.entry.cold else turn.entry.peer
    # A service that died halfway has tied the source, but made no deployment for the destination.
    # That one goes first, since it is deleted only while its transfer is open.
    for node in filter(None, (peer, turn.node.uuid)):
        for deployment in service.deployments_of(node):
            _cancel_if_open(service, deployment)


def _cancel_if_open(service: client.Client, deployment: client.Deployment) -> None:
    if deployment.transfer is None or deployment.state == "revoked":
        return
    with suppress(NotFound):
        transfer = service.transfer(deployment.transfer)
        if transfer.is_open and orphans.is_ours(transfer.creator):
            service.cancel_transfer(deployment.transfer)
            if not deployment.completed:
                service.delete(deployment.id)


def look(entry: Entry) -> Transfer:
    """Return the transfer, after cancelling it if the journal has an error.

    The cancellation and the hand-over are one conditional write, so the answer is final.
    """
    service, transfer_id = client.connect(), str(entry.transfer)
    try:
        return (service.cancel_transfer if entry.error else service.transfer)(transfer_id)
    except NotFound:
        # Only one that has ended can be deleted, and its deployment tells how.
        made = deployment(entry)
        if made and made.completed and not entry.cold:
            return Transfer(transfer_id, "committed")
        return Transfer(transfer_id, "failed", error="The image service has lost the transfer")
    except ServiceError:
        # A service that is down hears nobody.
        _silent_since.pop(entry.id + entry.role, None)
        raise


def deployment(entry: Entry) -> client.Deployment | None:
    """Return the deployment that was made for the transfer."""
    with suppress(NotFound):
        return client.connect().deployment(entry.deployment) if entry.deployment else None
    return None


def discard_deployment(entry: Entry) -> None:
    """Delete it, once it is certain that it has not got the instance."""
    if entry.deployment:
        with suppress(NotFound):
            client.connect().delete(entry.deployment)


def is_silent(entry: Entry, transfer: Transfer) -> bool:
    """Tell whether this conductor has seen the service hear nothing for the configured time."""
    key, now = entry.id + entry.role, time.time()
    since = _silent_since.setdefault(key, now)
    if transfer.seconds_since_heard is not None:
        since = _silent_since[key] = max(since, now - transfer.seconds_since_heard)
    return bool(now - since > CONF.lostwax.transfer_silence_timeout)


def forget(entry: Entry) -> None:
    """Stop listening for silence."""
    _silent_since.pop(entry.id + entry.role, None)


def trouble(entry: Entry, transfer: Transfer) -> str | None:
    """Return why an open transfer is to be given up."""
    made, elapsed = deployment(entry), time.time() - entry.since
    if made and made.error:
        return f"The hypervisor that was started for the {entry.kind} stopped: {made.error}"
    # A destination that listens makes the transfer run, and is heard even if no source comes.
    is_unbegun = transfer.state == "waiting" or transfer.step == "connecting"
    if is_unbegun and elapsed > CONF.lostwax.contact_timeout:
        return (
            f"The {entry.kind} did not start within {CONF.lostwax.contact_timeout} s "
            "([lostwax]contact_timeout): see the consoles, and check the management network"
        )
    # A node that has delivered says no more, however long the service takes to store it all.
    is_sending = transfer.state == "running" and transfer.step != "resumed"
    if is_sending and is_silent(entry, transfer):
        return (
            f"The image service heard nothing for {CONF.lostwax.transfer_silence_timeout} s "
            "([lostwax]transfer_silence_timeout): check the management network"
        )
    if 0 < CONF.lostwax.transfer_timeout < elapsed:
        return (
            f"The {entry.kind} did not finish within {CONF.lostwax.transfer_timeout} s "
            "([lostwax]transfer_timeout): allow more downtime, or more time"
        )
    return None
