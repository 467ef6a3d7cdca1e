"""An exit that seldom pays must not teach a discounting agent to wait in front of it."""

import gymnasium as gym
import numpy as np
import pytest

import rudder_gym as rg
from tests.tasks import Corridor


def guided(chance):
    task = gym.wrappers.TimeLimit(Corridor(chance), 100)
    played = rg.collect(task, 40, lambda _: 1)
    demonstrations = played.subset(played.returns > 0)[:5]
    model = rg.AutoModel(candidates=["sparse", "alignment"])
    return rg.RewardRedistribution(task, model, demonstrations=demonstrations)


def exits(env, seed, episodes):
    """Whether Q-learning left the corridor, in each episode."""
    rng, values, found = np.random.default_rng(seed), np.zeros((Corridor.CELLS, 2)), []
    env.reset(seed=seed)
    for _ in range(episodes):
        place, ended = int(env.reset()[0][0]), False
        while not ended:
            is_random = rng.random() < 0.1 or not np.ptp(values[place])
            action = rng.integers(2) if is_random else values[place].argmax()
            (after,), reward, left, timed_out, _ = env.step(action)
            target = reward + 0.9 * values[int(after)].max() * (not left)
            values[place, action] += 0.2 * (target - values[place, action])
            place, ended = int(after), left or timed_out
        found.append(left)
    return found


@pytest.mark.parametrize("seed", range(2))
def test_demonstrations_do_not_teach_waiting(seed):
    assert np.mean(exits(guided(0.3), seed, 200)[50:]) > 0.6


def test_a_strategy_that_always_pays_keeps_its_whole_advance():
    env = guided(1.0)
    exits(env, 0, 24)
    assert (env.stats()["guided"], env.stats()["say"]) == (True, 1)
