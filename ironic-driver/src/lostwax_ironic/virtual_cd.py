"""A node's virtual CD, found by following the BMC's links."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import sushy
import tenacity
from ironic.conf import CONF
from oslo_log import log

from lostwax_ironic import bmc
from lostwax_ironic.errors import MediaFailed

LOG = log.getLogger(__name__)

_Drive = Any
"""sushy's ``VirtualMedia``."""

_DISCS = {sushy.VIRTUAL_MEDIA_CD, sushy.VIRTUAL_MEDIA_DVD}


def insert(system: bmc.System, url: str, protocol: str | None = None) -> None:
    """Make ``url`` the only disc in the node's drives. Does nothing if it is there.

    If the BMC will not take it, the old disc goes back in: the node may depend on that.
    """
    reason: object = "the BMC has no virtual CD or DVD drive"
    for drives in _drives(system):
        if any(drive.inserted and drive.image == url for drive in drives):
            return
        discs = [(drive, drive.image) for drive in drives if drive.inserted and drive.image]
        _empty(drives)
        for drive in drives:
            try:
                _load(drive, url, protocol)
            # Cisco's BMCs also list drives that only their own console can fill.
            except (sushy.exceptions.HTTPError, sushy.exceptions.MissingActionError) as error:
                reason = error
            else:
                _confirm(drive)
                LOG.info("Inserted boot media %s into %s", url, drive.path)
                return
        for drive, old_url in discs:
            with suppress(sushy.exceptions.SushyError):
                drive.insert_media(old_url, transfer_protocol=protocol)
    raise MediaFailed(action="insert", reason=reason)


def eject(system: bmc.System) -> None:
    """Empty every CD drive."""
    for drives in _drives(system):
        _empty(drives)


def _drives(system: bmc.System) -> Iterator[list[_Drive]]:
    """Yield the system's own drives, and then those of each of its managers."""

    def of(owner: Any) -> list[_Drive]:
        with suppress(sushy.exceptions.MissingAttributeError):
            members = owner.virtual_media.get_members()
            return [drive for drive in members if _DISCS.intersection(drive.media_types or ())]
        return []

    yield of(system)
    managers = []
    with suppress(sushy.exceptions.MissingAttributeError):
        managers = system.managers
    yield from map(of, managers)


def _empty(drives: list[_Drive]) -> None:
    for drive in drives:
        if drive.inserted:
            drive.eject_media()


# An iDRAC answers 500 while it is still ejecting.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(sushy.exceptions.ServerSideError),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(multiplier=1),
    reraise=True,
)
def _load(drive: _Drive, url: str, protocol: str | None) -> None:
    drive.insert_media(url, inserted=True, write_protected=True, transfer_protocol=protocol)


def _confirm(drive: _Drive) -> None:
    """Wait for a BMC that fetches the disc after it has answered, where Ironic would."""
    if not CONF.redfish.enable_vmedia_insert_polling:
        return
    seconds = CONF.redfish.vmedia_insert_timeout
    retrying = tenacity.Retrying(
        retry=lambda _: not drive.inserted,
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_fixed(CONF.redfish.vmedia_insert_poll_interval),
    )
    try:
        retrying(drive.refresh)
    except tenacity.RetryError:
        reason = f"the drive is still empty after {seconds} s ([redfish]vmedia_insert_timeout)"
        raise MediaFailed(action="insert", reason=reason) from None
