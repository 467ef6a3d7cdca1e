"""An exit that seldom pays must not teach a discounting agent to wait in front of it."""

import numpy as np
import pytest

import rudder_gym as rg
from benchmarks.demonstrations.corridor import exits, guided

MODEL = rg.AutoModel(candidates=["sparse", "alignment"])


@pytest.mark.parametrize("seed", range(2))
def test_demonstrations_do_not_teach_waiting(seed):
    assert np.mean(exits(guided(0.3, MODEL), seed, 200)[50:]) > 0.6


def test_a_strategy_that_always_pays_keeps_its_whole_advance():
    env = guided(1.0, MODEL)
    exits(env, 0, 24)
    assert (env.stats()["guided"], env.stats()["say"]) == (True, 1)
