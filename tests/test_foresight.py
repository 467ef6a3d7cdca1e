"""Online credit includes what a step costs later, so that a discount does not mislead."""

import gymnasium as gym
import numpy as np
import pytest

import rudder_gym as rg
from benchmarks.envs.natural.probes import Loan
from tests.learners import learner_of


def play(env, borrows, seed):
    env.reset(seed=seed)
    return np.array([env.step(borrows if t == 0 else 0)[1] for t in range(Loan.STEPS)])


@pytest.fixture(scope="module")
def learned():
    env = rg.RewardRedistribution(Loan(), rg.AutoModel(candidates=["sparse"]))
    rg.collect(env, 96)
    env.freeze()
    return env


def test_a_discounting_agent_sees_the_true_cost_of_a_loan(learned):
    discounts = 0.9 ** np.arange(Loan.STEPS)
    gains = [(play(learned, 1, seed) - play(learned, 0, seed)) @ discounts for seed in range(8)]
    # Paid as the cash changes, borrowing would look better by 0.18.
    assert np.mean(gains) == pytest.approx(Loan.BORROWED - Loan.OWED, abs=0.2)


def test_the_wrapper_pays_what_the_model_redistributes_and_keeps_the_sum(learned):
    paid, true = (rg.collect(env, 3, seed=5) for env in (learned, Loan()))
    for ours, theirs in zip(paid, true, strict=True):
        np.testing.assert_allclose(ours.rewards, learned.model.redistribute(theirs), atol=1e-5)
        assert ours.total_reward == pytest.approx(theirs.total_reward)


def test_a_tracker_without_end_flags_agrees_and_a_peek_advances_nothing(learned):
    episode, tracker, found = rg.collect(Loan(), 1)[0], learned.model.tracker(), []
    for step in episode.steps():
        tracker.peek(*step[:2])
        found.append(tracker.step(*step))
    np.testing.assert_allclose(found, learned.model.predict(episode), atol=1e-5)


def test_the_value_function_is_saved(learned, tmp_path):
    learned.model.save(tmp_path / "model")
    loaded, episode = rg.load_model(tmp_path / "model"), rg.collect(Loan(), 1)[0]
    assert "value function" in loaded.describe()
    np.testing.assert_array_equal(loaded.predict(episode), learned.model.predict(episode))


def test_it_follows_the_policy_while_an_exact_model_rests():
    class Counter(Loan):
        def _act(self, action):
            self._cash += int(action)

    env = rg.RewardRedistribution(Counter(), rg.AutoModel(candidates=["sparse"]), max_episodes=128)
    rg.collect(env, 64)
    fits = learner_of(env).fits
    rng = np.random.default_rng(0)
    paid = rg.collect(env, 320, lambda _: int(rng.random() < 0.9))[-16:]
    assert learner_of(env).fits == fits
    # Random play earns 10, and this policy 18. That is foreseen on the first step.
    means = np.mean([episode.rewards for episode in paid], axis=0)
    np.testing.assert_allclose(means, [18] + [0] * 19, atol=0.4)


def test_offline_fits_and_time_limits_get_none():
    offline = rg.AutoModel(candidates=["sparse"]).fit(rg.collect(Loan(), 48))
    limited = gym.make("Pendulum-v1", max_episode_steps=20)
    env = rg.RewardRedistribution(rg.DelayedReward(limited), rg.AutoModel(candidates=["additive"]))
    rg.collect(env, 64)
    for model in (offline, env.model):
        assert model.say == 1
        assert "value function" not in model.describe()
