"""Running episodes are recorded whole, in arrays, and within the memory limit."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

import rudder_gym as rg
from rudder_gym._util import trees
from rudder_gym.data import buffer, recorder
from tests.learners import learner_of
from tests.tasks import Anything, Counting, random_space
from tests.test_sb3 import Pessimist
from tests.test_stepping import remembered


class Lockstep(VectorEnv):
    """`count` envs of 4 floats, whose episodes all take `steps` steps."""

    single_observation_space, single_action_space = spaces.Box(-9, 9, (4,)), spaces.Discrete(2)

    def __init__(self, count, steps):
        self.num_envs, self.steps, self.t = count, steps, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros((self.num_envs, 4), np.float32), {}

    def step(self, actions):
        self.t += 1
        ended = np.full(self.num_envs, self.t == self.steps)
        return self.reset()[0], 1.0 * ended, ended, np.zeros_like(ended), {}


def bytes_held_before_the_last_step(envs):
    envs.reset()
    tracemalloc.start()
    for _ in range(envs.unwrapped.steps - 1):
        envs.step(np.ones(envs.num_envs, int))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    envs.step(np.ones(envs.num_envs, int))
    return held


def test_running_episodes_take_little_more_than_their_data():
    envs = rg.VectorRedistribution(Lockstep(128, 2000))
    assert bytes_held_before_the_last_step(envs) < 1.6 * 128 * 2000 * 32
    assert learner_of(envs).episodes_seen == 128


def test_beyond_the_limit_some_of_the_running_episodes_are_recorded(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BYTES", 2**22)
    envs = rg.VectorRedistribution(Lockstep(128, 2000))
    assert bytes_held_before_the_last_step(envs) < 2**22
    assert 16 < learner_of(envs).episodes_seen < 32
    assert {len(episode) for episode in remembered(envs)} == {2000}


def test_a_fit_gets_a_sample_of_very_long_episodes(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_FITTED_STEPS", 80)
    env = rg.RewardRedistribution(Counting(), "sparse")
    rg.collect(env, 32)
    assert len(remembered(env)) == 32 and 8 <= env.model.episodes_fitted <= 10
    assert env.model.say == 1


class Log(gym.Wrapper):
    """Appends each whole episode's observations, actions and rewards to `finished`."""

    def __init__(self, env, finished):
        super().__init__(env)
        self.finished = finished

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.parts = [observation], [], []
        return observation, info

    def step(self, action):
        result = self.env.step(action)
        for part, value in zip(self.parts, (result[0], action, result[1]), strict=True):
            part.append(trees.snapshot(value))
        if any(result[2:4]):
            self.finished.append(self.parts)
        return result


@pytest.mark.parametrize("seed", range(12))
def test_what_is_remembered_is_what_the_envs_gave(seed, monkeypatch):
    rng, finished = np.random.default_rng(seed), []
    monkeypatch.setattr(recorder, "_BLOCK_STEPS", int(rng.integers(1, 9)))
    both = random_space(rng), random_space(rng)
    mode = [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP][seed % 2]
    makers = [lambda: Log(Anything(*both, early=0.2), finished)] * 3
    envs = rg.VectorRedistribution(SyncVectorEnv(makers, autoreset_mode=mode), Pessimist())
    envs.reset(seed=seed), envs.action_space.seed(seed)
    for _ in range(40):
        envs.step(envs.action_space.sample())
    assert len(finished) > 8
    for episode, (observations, actions, rewards) in zip(remembered(envs), finished, strict=True):
        np.testing.assert_equal(episode.observations, trees.stack(observations))
        np.testing.assert_equal(episode.actions, trees.stack(actions))
        np.testing.assert_array_equal(episode.rewards, rewards)
