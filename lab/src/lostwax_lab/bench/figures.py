"""Arithmetic that the benchmarks share."""

import itertools
import statistics
from collections.abc import Sequence

from lostwax_lab.clients.http import Json


def spread(values: Sequence[float]) -> Json:
    return {
        "median": round(statistics.median(values), 2),
        "min": round(min(values), 2),
        "max": round(max(values), 2),
        "runs": [round(value, 2) for value in values],
    }


def noise(values: Sequence[float]) -> float:
    """Of two successive runs that should be alike, the larger over the smaller: the median."""
    return round(statistics.median(max(pair) / min(pair) for pair in itertools.pairwise(values)), 3)
