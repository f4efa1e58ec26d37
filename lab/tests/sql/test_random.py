"""Seeded random SQL, against InnoDB. LOSTWAX_SEEDS=31 replays a seed, and 100..200 tries more."""

import os

import pytest

from .servers import PEER
from .twins import DisagreementError, Twins
from .workload import Workload

STEPS = 400


def seeds():
    if chosen := os.environ.get("LOSTWAX_SEEDS"):
        first, _, end = chosen.partition("..")
        return range(int(first), int(end or int(first) + 1))
    return [*range(12), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(12, 200))]


@pytest.mark.parametrize("seed", seeds())
def test_answers_are_those_of_innodb(twins, seed):
    try:
        Workload(twins, seed).play(STEPS, restarts=seed % 10 == 0)
    except AssertionError as error:
        error.add_note(f"To run it again: LOSTWAX_SEEDS={seed} pytest {__file__} -k innodb")
        raise
    assert twins.rows > STEPS
    assert 0.6 < twins.errors[None] / twins.errors.total() < 1


def test_the_comparison_catches_an_engine_with_no_rollback(server, tmp_path):
    twins = Twins(server, "MyISAM", PEER, tmp_path / "replay.sql")
    with pytest.raises(DisagreementError, match=r"replay\.sql"):
        Workload(twins, 0).play(STEPS)
