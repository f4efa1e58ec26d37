"""What the periodic tasks and the steps that wait for the image service share."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import tenacity
from ironic.common import exception
from ironic.conductor import periodics
from ironic.conductor.task_manager import TaskManager
from oslo_log import log

from lostwax_ironic import record
from lostwax_ironic.conf import CONF
from lostwax_ironic.errors import ServiceUnreachable
from lostwax_ironic.record_types import Phase

LOG = log.getLogger(__name__)

RETRY_SECONDS = 30
"""The pause after a failure. Each attempt locks the node, so none is made at every poll."""

_T = TypeVar("_T")
_Key = TypeVar("_Key", bound=Hashable)
_Condition = Callable[[Mapping[str, Any]], bool]
"""A test of a node's ``driver_internal_info``."""


def in_phase(phase: Phase) -> _Condition:
    """Return the condition that a node is in ``phase``."""
    return lambda info: record.phase(info) is phase


def every_poll(purpose: str, *, when: _Condition = lambda _: True, **filters: object) -> Any:
    """Decorate a periodic task over the unlocked nodes that fit ``filters`` and ``when``."""
    return over_nodes(
        purpose, ["driver_internal_info"], lambda node: when(node.driver_internal_info), **filters
    )


def over_nodes(
    purpose: str, fields: Sequence[str], predicate: Callable[[Any], object], **filters: object
) -> Any:
    """Do the same with a ``predicate`` that sees these fields of the node."""
    return periodics.node_periodic(
        purpose=purpose,
        spacing=lambda: CONF.lostwax.poll_interval,
        filters={"reserved": False, **filters},
        predicate_extra_fields=fields,
        predicate=predicate,
    )


@contextmanager
def contained(task: TaskManager) -> Iterator[None]:
    """Keep one node's trouble from ending a periodic task's round over all nodes."""
    try:
        yield
    except (exception.NodeLocked, exception.NodeNotFound):
        raise
    except exception.IronicException as error:
        LOG.warning("Will look at node %s again. %s", task.node.uuid, error)
    except Exception:
        LOG.exception("Will look at node %s again after an unexpected error", task.node.uuid)


def through_outages(call: Callable[[], _T]) -> _T:
    """Repeat ``call`` while the image service is unreachable, up to the configured time."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(ServiceUnreachable),
        stop=tenacity.stop_after_delay(CONF.lostwax.outage_timeout),
        wait=tenacity.wait_fixed(CONF.lostwax.poll_interval),
        reraise=True,
    )
    return retrying(call)


class Sightings(Generic[_Key]):
    """Tells what has been there at every look for some time. A restart only delays that."""

    def __init__(self) -> None:
        self._first_seen: dict[_Key, float] = {}

    def lasting(self, seen: Iterable[_Key], seconds: float) -> list[_Key]:
        """Take in one look, and return what has lasted ``seconds``."""
        now = time.time()
        self._first_seen = {key: self._first_seen.get(key, now) for key in seen}
        return [key for key, since in self._first_seen.items() if now - since >= seconds]
