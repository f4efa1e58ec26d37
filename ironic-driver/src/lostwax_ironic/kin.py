"""Which deployments have had one instance, as the image service's ended transfers tell."""

from collections.abc import Iterable

from lostwax_ironic.resources import Checkpoint, Transfer


def of(
    deployments: Iterable[str], transfers: Iterable[Transfer], checkpoints: Iterable[Checkpoint]
) -> set[str]:
    """Return the deployments that have had the instances of these, before them or since."""
    taken_of = {each.name: each.deployment for each in checkpoints}
    links = [
        {origin, each.destination}
        for each in transfers
        if each.state == "committed" and each.destination
        if (origin := each.source or taken_of.get(str(each.name)))
    ]
    found = set(deployments)
    while more := {each for link in links if link & found for each in link} - found:
        found |= more
    return found
