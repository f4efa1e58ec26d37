"""Choosing among the replicas of the image service."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from lostwax_ironic.errors import ServiceFailed, ServiceUnreachable, ServiceUntrusted

_T = TypeVar("_T")

# Shared by the whole conductor, so that a dead replica costs one time-out and not one each call.
_last_to_answer: dict[tuple[str, ...], str] = {}


def in_turn(urls: Sequence[str], call: Callable[[str], _T]) -> _T:
    """Call each URL until one is reached, trusted and sound, starting with the last that was."""
    start = urls.index(_last_to_answer.get(tuple(urls), urls[0]))
    outages: list[ServiceUnreachable | ServiceUntrusted | ServiceFailed] = []
    for url in [*urls[start:], *urls[:start]]:
        _last_to_answer[tuple(urls)] = url
        try:
            return call(url)
        except (ServiceUnreachable, ServiceUntrusted, ServiceFailed) as outage:
            outages.append(outage)
    _last_to_answer.pop(tuple(urls), None)
    # Waiting helps only if a replica may come back.
    if len(outages) == 1 or not any(isinstance(outage, ServiceUnreachable) for outage in outages):
        raise outages[0]
    reasons = "; ".join(outage.reason for outage in outages)
    tried = " or ".join(outage.url for outage in outages)
    raise ServiceUnreachable(url=tried, reason=reasons) from outages[-1]
