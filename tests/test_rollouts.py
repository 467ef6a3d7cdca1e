"""What an on-policy agent's rollout buffer holds, against loops over its rows."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

import rudder_gym as rg
from rudder_gym.sb3 import VecRedistribution

LENGTH, ROWS = 10, 40


class Offset(gym.Env):
    """The end pays 100, plus the actions taken, plus noise."""

    observation_space, action_space = gym.spaces.Box(0, LENGTH, (1,)), gym.spaces.Discrete(2)

    def __init__(self, gain=1.0, noise=0.1, on_time=False, cost=0.0, truncates=False, varies=False):
        self.gain, self.noise, self.on_time = gain, noise, on_time
        self.cost, self.truncates, self.varies = cost, truncates, varies

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.total = 0, 100.0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.total = self.time + 1, self.total + self.gain * action
        ended = self.time == LENGTH or (self.varies and self.time > 5 and bool(action))
        late = ended * (self.total + self.np_random.normal(0, self.noise))
        reward = float(action) if self.on_time else late - self.cost
        flags = ended and not self.truncates, ended and self.truncates
        return np.array([self.time], np.float32), reward, *flags, {}


class Recorded(VecEnvWrapper):
    def __init__(self, venv, factor=1):
        super().__init__(venv)
        self.rewards, self.factor = [], factor

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        self.rewards.append(self.factor * rewards)
        return observations, self.factor * rewards, dones, infos


def trained(algorithm=A2C, attach=True, normalize=False, factor=1, **task):
    """The agent's last rollout, the rewards that it was given in that, and the model."""
    model = rg.AutoModel(candidates=["sparse"])
    inner = VecRedistribution(make_vec_env(Offset, 4, 0, env_kwargs=task), model, attach=attach)
    recorded = Recorded(inner, factor)
    policy, options = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy", {}
    if algorithm is not A2C:
        options = {"batch_size": 4 * ROWS, "n_epochs": 1}
    venv = VecNormalize(recorded) if normalize else recorded
    settings = {"n_steps": ROWS, "gamma": 0.9, "gae_lambda": 0.8, "learning_rate": 0, "seed": 0}
    agent = algorithm(policy, venv, **settings, **options).learn(8 * 4 * ROWS)
    return agent.rollout_buffer, np.array(recorded.rewards[-ROWS:]), inner.model


def by_episode(values):
    """(episodes, LENGTH). Training flattens some of a buffer's arrays, env after env."""
    return (values.T if values.shape == (ROWS, 4) else values).reshape(-1, LENGTH)


def td_errors(buffer):
    rewards, values = by_episode(buffer.rewards), by_episode(buffer.values)
    return rewards + 0.9 * np.pad(values[:, 1:], ((0, 0), (0, 1))) - values


GIVEN = 0.72 ** np.arange(LENGTH)[::-1]
"""The weight that GAE gives the last TD error on each step."""


def advantages(buffer):
    errors = td_errors(buffer)
    expected = np.zeros_like(errors)
    for t in range(LENGTH):
        for k in range(t, LENGTH):
            expected[:, t] += 0.72 ** (k - t) * errors[:, k]
    return expected


@pytest.mark.parametrize(
    ("noise", "cost", "low", "high"), [(0.1, 0, 0.8, 1), (2, 0, 0.2, 0.6), (0.1, 0.01, 0.8, 1)]
)
def test_with_a_model_a_noisy_remainder_varies_only_as_much_as_the_rest(noise, low, high, cost):
    buffer, _, model = trained(noise=noise, cost=cost)
    added, last = by_episode(buffer.advantages) - advantages(buffer), td_errors(buffer)[:, -1:]
    # The first and the last step's weights differ by a known amount, which shows the baseline.
    centred = (added[:, :1] - added[:, -1:]) / (1 - GIVEN[0])
    np.testing.assert_allclose(centred - centred.mean(), last - last.mean(), atol=1e-3)
    rest = advantages(buffer) - centred * GIVEN
    weight = min(rest.std() / np.sqrt(np.mean(centred**2)), 1)
    assert model.say == 1 and low <= weight <= high
    np.testing.assert_allclose(added, (weight - GIVEN) * centred, atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "truncates"), [(A2C, False), (A2C, True), (PPO, False), (RecurrentPPO, False)]
)
def test_the_last_td_error_reaches_every_step_even_without_a_model(algorithm, truncates):
    buffer, given, model = trained(algorithm, gain=0, truncates=truncates)
    assert model.say == 0
    np.testing.assert_array_equal(by_episode(buffer.rewards)[:, :-1], by_episode(given)[:, :-1])
    added, last = by_episode(buffer.advantages) - advantages(buffer), td_errors(buffer)[:, -1:]
    # The untrained critic misses the whole mean return of 100, which must not be passed on.
    expected = np.maximum(0.5 - GIVEN, 0) * (last - last.mean())
    np.testing.assert_allclose(added - added.mean(axis=0), expected, atol=1e-3)
    assert np.abs(added.mean(axis=0)).max() < 0.03
    targets = advantages(buffer) + by_episode(buffer.values)
    np.testing.assert_allclose(by_episode(buffer.returns), targets, atol=1e-3)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_mean_return_is_taken_off_the_first_step(normalize):
    buffer, given, model = trained(normalize=normalize)
    stored, given = by_episode(buffer.rewards), by_episode(given)
    assert (model.say, given[:, 0].mean()) == (1, pytest.approx(105, abs=1))
    scale = stored[:, 1:].std() / given[:, 1:].std()
    np.testing.assert_allclose(stored[:, 1:], scale * given[:, 1:], atol=1e-4)
    baselines = given[:, 0] - stored[:, 0] / scale
    np.testing.assert_allclose(baselines, baselines[0], atol=1e-3)
    assert baselines[0] == pytest.approx(105, abs=1)
    # With the constant, VecNormalize would divide by over 3.
    assert 0.7 < scale < 1.5


@pytest.mark.parametrize(("cost", "rate"), [(0.01, 0.1), (0, 0)])
def test_beside_rewards_on_time_an_advance_is_discounted_if_the_agent_times_the_end(cost, rate):
    buffer, given, model = trained(cost=cost, varies=True)
    assert model.say == 1
    starts, checked = buffer.episode_starts[:, 0] > 0, 0
    for first, stop in pairwise(np.flatnonzero(starts)):
        advance = np.cumsum(given[first : stop - 1, 0] + cost)
        expected = given[first + 1 : stop, 0] - rate * np.append(advance[1:], 0)
        np.testing.assert_allclose(buffer.rewards[first + 1 : stop, 0], expected, atol=1e-3)
        checked += advance.min() > 90
    assert checked > 2


class Sales(Offset):
    """Each action 1 adds 1 to a stock, and a sale pays for it: on action 2, or every 5 steps."""

    action_space = gym.spaces.Discrete(3)

    def step(self, action):
        self.time, self.total = self.time + 1, self.total % 100 + (action == 1)
        ended = self.time == 3 * LENGTH
        is_sold = ended or (action == 2 if self.varies else self.time % 5 == 0)
        reward, self.total = (self.total + 1, 0) if is_sold else (0, self.total)
        return np.zeros(1, np.float32), float(reward), ended, False, {}


@pytest.mark.parametrize(("varies", "rate"), [(True, 0.1), (False, 0)])
def test_an_advance_on_a_segment_is_discounted_unless_it_has_a_fixed_period(varies, rate):
    envs = make_vec_env(Sales, 1, 0, env_kwargs={"varies": varies})
    true = Recorded(envs)
    paid = Recorded(inner := VecRedistribution(true, rg.AutoModel(candidates=["sparse"])))
    agent = A2C("MlpPolicy", paid, n_steps=30, gamma=0.9, learning_rate=0, seed=0).learn(1500)
    given, own = (np.ravel(each.rewards[-30:]) for each in (paid, true))
    assert inner.model.say == 1 and np.cumsum(given - own).max() > 0.9
    expected = given - rate * np.cumsum(given - own)
    np.testing.assert_allclose(agent.rollout_buffer.rewards[1:, 0], expected[1:], atol=1e-3)


@pytest.mark.parametrize("case", [{"on_time": True}, {"attach": False}])
def test_nothing_changes_with_rewards_on_time_or_without_attach(case):
    buffer, given, _ = trained(**case)
    np.testing.assert_array_equal(buffer.rewards, given)
    np.testing.assert_allclose(by_episode(buffer.advantages), advantages(buffer), atol=1e-3)


def test_rewards_that_an_outer_wrapper_changed_are_left_alone():
    buffer, given, model = trained(factor=2)
    assert model.say == 1
    np.testing.assert_array_equal(buffer.rewards, given)


def test_an_exact_model_has_no_remainder_to_spread():
    buffer, _, _ = trained(noise=0)
    np.testing.assert_allclose(by_episode(buffer.advantages), advantages(buffer), atol=1e-3)
