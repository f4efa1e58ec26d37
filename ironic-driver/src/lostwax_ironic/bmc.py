"""Reach a node's Redfish system quickly, and wait for it to change.

Ironic keeps its sessions under a PBKDF2 of the password, which takes about a third of a second
at every look-up. This module remembers which of those sessions a node uses.
"""

import hmac
import secrets
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import sushy
import tenacity
from ironic.conf import CONF
from ironic.drivers.modules.redfish import utils as redfish_utils
from ironic.objects.node import Node

System = Any
"""sushy's ``System``."""

_PEPPER = secrets.token_bytes()
# Weak, so that a session still ends when Ironic lets go of it.
_sessions: WeakValueDictionary[bytes, Any] = WeakValueDictionary()


def system(node: Node) -> System:
    """Read the node's system afresh."""
    info = redfish_utils.parse_driver_info(node)
    name = hmac.digest(_PEPPER, repr(info).encode(), "sha256")
    if (session := _sessions.get(name)) is not None:
        try:
            return session.get_system(info["system_id"])
        # sushy raises AttributeError when it fails to renew a session.
        except (sushy.exceptions.SushyError, AttributeError):
            _sessions.pop(name, None)
    # Ironic logs in again if need be, retries, and words the error.
    found = redfish_utils.get_system(node)
    if CONF.redfish.connection_cache_size:
        _sessions[name] = found.root
    return found


def wait(node: Node, condition: Callable[[System], bool], seconds: float) -> System:
    """Return the system once it meets ``condition``, or else as it is when the time is up."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(condition),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_exponential(multiplier=0.1, max=2),
        retry_error_callback=lambda last: last.outcome and last.outcome.result(),
    )
    return retrying(system, node)
