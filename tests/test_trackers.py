"""Many episodes are scored at once, and each as if it were alone."""

import cProfile
import weakref

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import rudder_gym as rg
from benchmarks.envs.late import Lagged
from rudder_gym.core.trackers import TrackerPool
from rudder_gym.data.steps import Steps
from rudder_gym.sb3 import VecRedistribution
from tests.tasks import Counting


class ActionSum(rg.ReturnModel):
    """A user's model, which is its own tracker."""

    total = 0

    def fit(self, episodes):
        return self

    def tracker(self):
        return ActionSum()

    def step(self, observation, action, reward=0.0, next_observation=None):
        self.total = self.peek(observation, action)
        return self.total

    def peek(self, observation, action):
        return self.total + action


@pytest.mark.parametrize("seed", range(3))
def test_a_pool_of_mixed_models_agrees_with_whole_episodes(seed):
    rng, episodes = np.random.default_rng(seed), rg.collect(Counting(), 24, seed=seed)
    fitted = [model.fit(episodes) for model in (rg.AutoModel(), rg.MilestoneModel())]
    models = [*fitted, rg.SparseModel(), ActionSum()]
    pool, left = TrackerPool(6), [[] for _ in range(6)]
    for _ in range(60):
        rows = np.flatnonzero(rng.random(6) < 0.7)
        for row in rows:
            if not left[row] or rng.random() < 0.05:
                model, episode = models[rng.integers(4)], episodes[rng.integers(24)]
                pool.start(row, model.tracker())
                left[row] = list(zip(episode.steps(), model.predict(episode), strict=True))
        due = [left[row].pop(0) for row in rows]
        steps = Steps(*(np.array([step[part] for step, _ in due]) for part in range(4)))
        pool.step(rows, steps._replace(next_observations=None), peek=True)
        np.testing.assert_allclose(pool.step(rows, steps), [p for _, p in due], atol=1e-4)


def test_a_pool_lets_go_of_a_fit_that_no_episode_uses():
    model, pool = rg.SparseModel().fit(rg.collect(Counting(), 12)), TrackerPool(2)
    fit = weakref.ref(model._fitted)
    pool.start(0, model.tracker()), pool.start(1, model.tracker())
    del model
    for row in range(2):
        assert fit() is not None
        pool.start(row, ActionSum())
    assert fit() is None


@pytest.mark.parametrize(
    "task", [Lagged, lambda: rg.DelayedReward(Lagged(on_time=True), every=5)], ids=["lags", "lumps"]
)
def test_envs_that_are_out_of_step_pay_as_one_alone_does(task):
    model = rg.AutoModel().fit(rg.collect(task(), 48))
    assert model.say == 1
    envs = rg.VectorRedistribution(SyncVectorEnv([task] * 3), model, learn=False)
    alone = rg.RewardRedistribution(task(), model, learn=False)
    envs.reset(seed=0), alone.reset(seed=0), envs.action_space.seed(0)
    has_ended = False
    for step in range(150):
        if step in (3, 7):
            envs.reset(options={"reset_mask": np.arange(3) == (step + 1) // 4})
        actions = envs.action_space.sample()
        if has_ended:
            alone.reset()
        _, expected, *ends, _ = (None, 0, False, False, {}) if has_ended else alone.step(actions[0])
        assert envs.step(actions)[1][0] == pytest.approx(expected, abs=1e-6)
        has_ended = any(ends)


@pytest.mark.parametrize("name", ["auto", "milestone", "additive"])
def test_a_frozen_step_makes_no_more_calls_for_more_envs(name):
    model = rg.RewardRedistribution(Counting(), name).model.fit(rg.collect(Counting(), 24))
    calls = []
    for count in (4, 64):
        inner, actions = DummyVecEnv([Counting] * count), np.ones(count, int)
        venv = VecRedistribution(inner, model, learn=False)
        venv.reset(), venv.step(actions)
        result = inner.step(actions)
        inner.step_wait = lambda result=result: result
        with cProfile.Profile() as profile:
            venv.step(actions)
        calls.append(sum(entry.callcount for entry in profile.getstats()))
    assert calls[1] < calls[0] + 30
