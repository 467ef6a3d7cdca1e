"""When an online learner refits, and what wakes a model that rests."""

from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

import rudder_gym as rg
from rudder_gym.core.capabilities import timing_of
from rudder_gym.core.estimator import fit_of
from rudder_gym.shaping.say import Judge, Verdict
from rudder_gym.shaping.schedule import Schedule
from tests.learners import learner_of


class Market(gym.Env):
    """The end pays the sum of action times price, times `rate`, and `noise`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, rate=1.0, noise=0.0):
        self.rate, self.noise = rate, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices, self.t, self.total = self.np_random.normal(size=(13, 1)), 0, 0.0
        return self.prices[0].astype(np.float32), {}

    def step(self, action):
        self.total += self.rate * action * self.prices[self.t, 0]
        self.t += 1
        paid = self.total + self.noise * self.np_random.normal() if self.t == 12 else 0.0
        return self.prices[self.t].astype(np.float32), paid, self.t == 12, False, {}


def wrapped(task):
    return rg.RewardRedistribution(task, rg.AutoModel(candidates=["sparse"]), max_episodes=32)


def fits_during(env, episodes, seed):
    before = env.stats()["fits"]
    rg.collect(env, episodes, seed=seed)
    return env.stats()["fits"] - before


@pytest.mark.parametrize(("rate", "noise", "most"), [(1, 0, 2), (1, 0.5, 8), (0, 1, 8)])
def test_refits_become_rare_but_never_stop(rate, noise, most):
    env = wrapped(Market(rate, noise))
    fits_during(env, 100, seed=0)
    assert timing_of(env.model).is_exact() == (noise == 0)
    # A refit for each half of a memory would be 32 of them.
    assert 1 <= fits_during(env, 512, seed=1) <= most


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_resting_model_follows_a_change_of_the_reward(noise):
    task = Market(noise=noise)
    env = wrapped(task)
    fits_during(env, 400, seed=0)
    task.rate = 2.0
    fits_during(env, 100, seed=1)
    episode = rg.collect(task, 1, lambda _: 1, seed=2)[0]
    credit = np.diff(fit_of(env.model).late_credits([episode])[0])  # without the value function
    slope = np.polyfit(episode.observations[1:-1, 0], credit, 1)[0]
    assert slope == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(("say", "expected"), [(1, 32), (0.05, 32), (0, 4)])
def test_cheap_parts_are_refreshed_ever_more_rarely_only_without_say(say, expected):
    episodes = [rg.Episode(np.zeros(129), np.zeros(128), np.zeros(128))]
    schedule, times = Schedule(4, steps_since_fit=0), []
    schedule.plan_refresh(episodes)
    for steps in range(128, 2**17 + 1, 128):
        schedule.note(episodes[0], Verdict(say), 0.0)
        if schedule.is_refresh_due(say):
            schedule.plan_refresh(episodes)
            times.append(steps)
    assert len(times) == expected
    assert (np.diff(times, 2) > 0).all() == (say == 0)


@pytest.fixture
def work_done():
    """The work of every fit of a `SparseModel`, counted from outside."""
    done, fit = [], rg.SparseModel.fit

    def counted(model, episodes):
        done.append(len(episodes) * (12 + 64))
        return fit(model, episodes)

    with patch.object(rg.SparseModel, "fit", counted):
        yield done


def test_refits_on_a_full_memory_keep_to_the_budget_and_use_it(work_done):
    env = wrapped(Market(0, 1))
    schedule = learner_of(env)._schedule
    schedule.work_left = 0
    assert fits_during(env, 32, seed=0) >= 4  # a growing memory needs no budget
    work_done.clear()
    with patch.object(Schedule, "plan"):  # so a refit is always due
        schedule.next_fit = 0
        fits = fits_during(env, 2000, seed=1)
    budget = 2 * 12 * 2032
    assert fits >= 4 and budget <= sum(work_done) <= budget + 1.5 * sum(work_done) / fits


def test_an_overdrawn_budget_is_resumed_from_a_file(tmp_path):
    env, resumed = wrapped(Market(0, 1)), wrapped(Market(0, 1))
    fits_during(env, 40, seed=0)
    learner_of(env)._schedule.work_left = -2 * 12 * 300
    env.save_learner(tmp_path / "learner")
    resumed.load_learner(tmp_path / "learner")
    assert fits_during(resumed, 299, seed=1) == 0 < fits_during(resumed, 20, seed=2)


def test_a_rest_is_resumed_from_a_file(tmp_path):
    env, resumed = wrapped(Market()), wrapped(Market())
    fits_during(env, 100, seed=0)
    env.save_learner(tmp_path / "learner")
    resumed.load_learner(tmp_path / "learner")
    assert fits_during(resumed, 100, seed=1) == fits_during(env, 100, seed=1) == 0


@pytest.mark.parametrize(("attach", "fewest", "most"), [(True, 2, 2), (False, 6, 12)])
def test_an_on_policy_agents_learner_refits_at_most_once_a_rollout(attach, fewest, most):
    model = rg.AutoModel(candidates=["sparse"])
    env = rg.RewardRedistribution(Market(0, 1), model, attach=attach)
    PPO("MlpPolicy", env, n_steps=512, n_epochs=1, seed=0).learn(1024)
    assert fewest <= env.stats()["fits"] <= most


@pytest.mark.parametrize(("misses", "is_due"), [(3, False), (24, True)])
def test_a_few_rare_outcomes_do_not_end_a_rest(misses, is_due):
    def verdict(misses):
        return Judge([(error, 0) for error in [0.1] * (48 - misses) + [2] * misses]).verdict(
            1, False
        )

    schedule = Schedule(next_fit=0)
    schedule.plan(1000, list(rg.collect(Market(), 32)), verdict(0))
    assert schedule.is_due(1100, verdict(misses), 0) == is_due
