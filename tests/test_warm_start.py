"""Refits of the additive model that keep its features, its prior and the sums of episodes."""

from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest

import rudder_gym as rg
from rudder_gym.core.estimator import fit_of
from rudder_gym.models.additive.regression import RegressionPredictor

SPACES = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(2)


def step_rewards(seen, actions, rate):
    return rate * np.tanh(seen[:-1, 0]) * actions


def played(count, rate, seed):
    """Episodes of 6 steps, whose `step_rewards` are withheld."""
    rng, episodes = np.random.default_rng(seed), []
    for seen, actions in zip(
        rng.normal(size=(count, 7, 1)), rng.integers(2, size=(count, 6)), strict=True
    ):
        total = step_rewards(seen, actions, rate).sum() + 0.05 * rng.normal()
        episodes.append(rg.Episode(seen, actions, total * np.eye(6)[-1]))
    return rg.Episodes(episodes, *SPACES)


def error(model, rate):
    """The root mean square error of the credit for the middle steps of new episodes."""
    misses = [
        np.diff(model.predict(each))[:-1]
        - step_rewards(each.observations, each.actions, rate)[1:-1]
        for each in played(50, rate, seed=99)
    ]
    return np.sqrt(np.mean(np.square(misses)))


def test_it_follows_a_new_reward_as_closely_as_a_fit_from_scratch():
    old, later = rg.AdditiveModel().fit(played(200, 1, seed=0)), played(200, -2, seed=1)
    assert error(old.warm_started(later), -2) < 1.5 * error(rg.AdditiveModel().fit(later), -2) < 0.3
    assert error(old, 1) < 0.1


def test_only_new_episodes_are_summed_and_a_saved_model_goes_on_alike(tmp_path):
    first, new = played(100, 1, seed=0), played(20, 1, seed=1)
    model = rg.AdditiveModel().fit(first).warm_started(first)
    model.save(tmp_path / "model")
    # The same steps with other rewards have the same sums.
    later = first.replaced(each.with_rewards(2 * each.rewards) for each in first[20:]) + new
    results, sums = [], RegressionPredictor.sums
    for start, summed in ((model, 20), (rg.load_model(tmp_path / "model"), 100)):
        with patch.object(RegressionPredictor, "sums", autospec=True, side_effect=sums) as spy:
            results.append(start.warm_started(later).predict(new[0]))
        assert spy.call_count == summed
    np.testing.assert_array_equal(*results)


def test_a_refresh_takes_no_more_segments_than_a_comparison():
    def in_segments(count, seed):
        rng, episodes = np.random.default_rng(seed), []
        for seen, actions in zip(
            rng.normal(size=(count, 31, 1)), rng.integers(2, size=(count, 30)), strict=True
        ):
            sums = (seen[:-1, 0] * actions + 0.05 * rng.normal(size=30)).reshape(10, 3).sum(axis=1)
            episodes.append(rg.Episode(seen, actions, np.outer(sums, [0, 0, 1]).ravel()))
        return rg.Episodes(episodes, *SPACES)

    model = rg.AutoModel(candidates=["additive"]).fit(in_segments(200, seed=0))
    before, after = (
        fit_of(m).members["additive"] for m in (model, model.refreshed(in_segments(200, seed=1)))
    )
    assert after is not before and after.episodes_fitted == before.episodes_fitted < 2000


class OwnTraining(rg.AdditiveModel):
    def train(self, episodes, encoders):
        return super().train(episodes[:10], encoders)


@pytest.mark.parametrize("make", [OwnTraining, lambda: rg.AdditiveModel(network="mlp", updates=5)])
def test_any_other_training_starts_from_scratch(make):
    later = played(40, 2, seed=1)
    warm = make().fit(played(40, 1, seed=0)).warm_started(later)
    np.testing.assert_array_equal(warm.predict(later[0]), make().fit(later).predict(later[0]))
