"""Setting the costs of a large job beside those of a usual one."""

from collections.abc import Callable
from statistics import mean
from typing import TypeVar

from lostwax_lab.clients.http import Json

Size = TypeVar("Size")

FACTOR = 10


def compare(
    measure: Callable[[Size], dict[str, float]], usual: Size, large: Size, work: str
) -> Json:
    """The large job runs between two usual ones, whose difference is the noise.

    `work` names the figure that says how much there was to do. A cost's growth is its own factor
    over that figure's: at 1 it keeps pace with the job.
    """
    before, many, after = map(measure, (usual, large, usual))
    few = {key: mean((before[key], after[key])) for key in before}
    costs = [key for key in few if key != work]
    return {
        "usual": _rounded(few),
        "large": _rounded(many),
        "growth": _rounded({key: many[key] / few[key] / (many[work] / few[work]) for key in costs}),
        "usual_vs_usual": _rounded(
            {key: max(before[key] / after[key], after[key] / before[key]) for key in costs}
        ),
    }


def _rounded(figures: dict[str, float]) -> Json:
    return {key: round(figure, 3) for key, figure in figures.items()}
