"""Online credit includes what a step costs later, so that a discount does not mislead."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

import rudder_gym as rg
from benchmarks.envs.natural.probes import Loan
from tests.learners import learner_of
from tests.tasks import episodes_of


class LimitedLoan(Loan):
    def step(self, action):
        observation, reward, ended, _, info = super().step(action)
        return observation, reward, False, ended, info


class LoanWithFees(Loan):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.002 * (1 + action), *rest


class TwoLoans(Loan):
    def reset(self, **arguments):
        self.is_last = False
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, ended, *rest = super().step(action)
        if ended and not self.is_last:
            (observation, _), ended, self.is_last = super().reset(), False, True
        return observation, reward, ended, *rest


def play(env, borrows, seed):
    env.reset(seed=seed)
    return np.array([env.step(borrows if t == 0 else 0)[1] for t in range(Loan.STEPS)])


@pytest.fixture(scope="module", params=[Loan, LimitedLoan, LoanWithFees, TwoLoans])
def learned(request):
    env = rg.RewardRedistribution(request.param(), rg.AutoModel(candidates=["sparse"]))
    rg.collect(env, 96)
    env.freeze()
    return env


def test_a_discounting_agent_sees_the_true_cost_of_a_loan(learned):
    discounts = 0.9 ** np.arange(Loan.STEPS)
    gains = [(play(learned, 1, seed) - play(learned, 0, seed)) @ discounts for seed in range(8)]
    # Paid as the cash changes, borrowing would look better by 0.18.
    assert np.mean(gains) == pytest.approx(Loan.BORROWED - Loan.OWED, abs=0.2)


def test_the_wrapper_pays_what_the_model_redistributes_and_keeps_the_sum(learned):
    paid, true = (rg.collect(env, 3, seed=5) for env in (learned, learned.unwrapped))
    for ours, theirs in zip(paid, true, strict=True):
        np.testing.assert_allclose(ours.rewards, learned.model.redistribute(theirs), atol=1e-5)
        assert ours.total_reward == pytest.approx(theirs.total_reward)


def test_a_tracker_without_end_flags_agrees_and_a_peek_advances_nothing(learned):
    episode, tracker, found = rg.collect(learned.unwrapped, 1)[0], learned.model.tracker(), []
    for step in episode.steps():
        tracker.peek(*step[:2])
        found.append(tracker.step(*step))
    np.testing.assert_allclose(found, learned.model.predict(episode), atol=1e-5)


def test_the_value_function_is_saved(learned, tmp_path):
    learned.model.save(tmp_path / "model")
    loaded, episode = rg.load_model(tmp_path / "model"), rg.collect(learned.unwrapped, 1)[0]
    assert "value function" in loaded.describe()
    np.testing.assert_array_equal(loaded.predict(episode), learned.model.predict(episode))


def test_it_follows_the_policy_while_an_exact_model_rests():
    class Counter(Loan):
        def _act(self, action):
            self._cash += int(action)

    env = rg.RewardRedistribution(Counter(), rg.AutoModel(candidates=["sparse"]), max_episodes=128)
    rg.collect(env, 128)
    fits = learner_of(env).fits
    rng = np.random.default_rng(0)
    paid = rg.collect(env, 320, lambda _: int(rng.random() < 0.9))[-16:]
    assert learner_of(env).fits == fits
    # Random play earns 10, and this policy 18. That is foreseen on the first step.
    means = np.mean([episode.rewards for episode in paid], axis=0)
    np.testing.assert_allclose(means, [18] + [0] * 19, atol=0.4)


def test_exact_offline_fits_and_hidden_time_limits_get_none():
    exact = rg.AutoModel(candidates=["sparse"]).fit(rg.collect(Loan(), 48))
    limited = gym.make("Pendulum-v1", max_episode_steps=20)
    env = rg.RewardRedistribution(rg.DelayedReward(limited), rg.AutoModel(candidates=["additive"]))
    rg.collect(env, 64)
    for model in (exact, env.model):
        assert model.say == 1
        assert "value function" not in model.describe()


class Drift(gym.Env):
    """Each step earns the speed, which the actions change. It ends after `steps`, or in a fall."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2)

    def __init__(self, steps, falls_at=np.inf):
        self.steps, self.falls_at = steps, falls_at

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.zeros(2, np.float32)
        return self.seen, {}

    def step(self, action):
        speed, time = self.seen = self.seen + np.float32([2 * action - 1, 1])
        ends = time == self.steps or speed == self.falls_at
        return self.seen, float(speed + (3 if self.falls_at < np.inf else 0)), ends, False, {}


@pytest.mark.parametrize(
    ("task", "is_dense"), [(Drift(20), False), (Drift(200), True), (Drift(20, falls_at=-3), True)]
)
def test_right_credit_is_not_drowned_nor_replaced_by_a_guess_of_the_length(task, is_dense):
    env = rg.RewardRedistribution(rg.DelayedReward(task), rg.AutoModel(candidates=["sparse"]))
    rg.collect(env, 64)
    (paid,), (dense,) = (rg.collect(each, 1, seed=3) for each in (env, task))
    assert env.model.say == 1 and len(paid) > 3
    assert np.allclose(paid.rewards[1:-1], dense.rewards[1:-1], atol=0.01) == is_dense


def test_episodes_of_one_step_have_nothing_to_foresee():
    played = rg.collect(gym.make("Blackjack-v1"), 24, lambda _: 0)
    assert "value function" not in rg.AutoModel().fit(played).describe()


def walks(count, seed):
    """Random walks of 16 steps that win if they end above 0, and each step's chance of that."""
    rng = np.random.default_rng(seed)
    places = np.pad(rng.normal(size=(count, 16)).cumsum(axis=1), ((0, 0), (1, 0)))
    played = [
        rg.Episode(x[:, None], np.zeros(16, int), np.eye(16)[-1] * (x[-1] > 0)) for x in places
    ]
    chances = norm.cdf(places[:, 1:-1] / np.sqrt(np.arange(15, 0, -1)))
    return episodes_of(played, gym.spaces.Discrete(2)), chances


@pytest.mark.parametrize("model", [rg.ValueModel(), rg.AutoModel(candidates=["additive"])])
def test_credit_for_a_win_or_a_loss_is_the_chance_of_winning(model):
    model.fit(walks(600, seed=0)[0])
    unseen, chances = walks(50, seed=1)
    found = np.array([model.predict(episode)[:-1] for episode in unseen])
    assert found.min() > 0 and found.max() < 1
    assert np.sqrt(np.mean((found - chances) ** 2)) < 0.08 < 0.25 * np.ptp(chances)


def test_a_cheap_model_follows_the_data_between_comparisons():
    def played(rate):
        seen = np.random.default_rng(rate).normal(size=(64, 7, 1))
        totals = rate * np.tanh(seen[:, :-1, 0]).sum(axis=1) + 0.3 * seen[:, 0, 0] * seen[:, 3, 0]
        episodes = map(rg.Episode, seen, np.zeros((64, 6), int), np.outer(totals, np.eye(6)[-1]))
        return episodes_of(episodes, gym.spaces.Discrete(2))

    model, later = rg.AutoModel(candidates=["additive"]).fit(played(1)), played(2)
    for each, slope in ((model.refreshed(later), 1), (model, 0.5)):
        predicted = [each.predict(episode)[-1] for episode in later]
        assert np.polyfit(later.returns, predicted, 1)[0] == pytest.approx(slope, abs=0.1)
