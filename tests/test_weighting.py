"""Candidate weighting, with candidates whose errors and timing are set by hand."""

from itertools import permutations

import gymnasium as gym
import numpy as np
import pytest

import rudder_gym as rg
from benchmarks.credit.agreement import TASKS, withheld
from rudder_gym.auto.candidates import applicable
from rudder_gym.auto.hindsight import is_step_reward
from rudder_gym.auto.weighting import weight_candidates
from rudder_gym.core.validation import OutOfFold

STEPS = 10
SPACES = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Discrete(2)


class Reader(rg.ReturnModel):
    """Reads [the return, noise, other noise] from the observation, and pays from step `start`."""

    def __init__(self, weights=(1, 0, 0), start=0, complexity=1, foresees=False):
        self.weights, self.start = list(weights), start
        self.complexity, self.foresees = complexity, foresees

    def fit(self, episodes):
        return self

    def tracker(self):
        raise NotImplementedError

    def traits(self, observation_space, action_space):
        return rg.Traits(complexity=self.complexity, foresees=self.foresees)

    def predict(self, episode):
        paid = np.clip((np.arange(1, STEPS + 1) - self.start) / 3, 0, 1)
        return paid * (episode.observations[0] @ self.weights)


def episodes_with(returns):
    noise = np.random.default_rng(0).normal(size=(len(returns), 2))
    episodes = [
        rg.Episode(np.tile(row, (STEPS + 1, 1)), np.zeros(STEPS), np.eye(STEPS)[-1] * row[0])
        for row in np.column_stack([returns, noise])
    ]
    return rg.Episodes(episodes, *SPACES)


NORMAL = episodes_with(np.random.default_rng(1).normal(size=96))
RARE = episodes_with([1, 1] + [0] * 30)


def weighting(episodes=NORMAL, losses=(), **models):
    return weight_candidates(applicable(models, *SPACES), episodes, None, dict(losses))


def comparisons_with(loser, episodes):
    """Which of 16 comparisons in a row the `loser` takes part in."""
    losses, taken = {}, []
    for number in range(16):
        found = weighting(episodes, losses, good=Reader((1, 0.1, 0)), loser=loser)
        assert "good" in found.errors
        losses, taken = found.losses, taken + [number] * ("loser" in found.errors)
    return taken


def test_a_costly_loser_is_tried_ever_more_rarely():
    assert comparisons_with(Reader((0, 1, 0)), NORMAL) == [0, 2, 6, 14]


@pytest.mark.parametrize("episodes", [NORMAL[:24], episodes_with([1] * 8 + [0] * 88)])
def test_a_loss_on_few_telling_episodes_is_not_held_against_a_candidate(episodes):
    assert comparisons_with(Reader((0, 1, 0)), episodes) == list(range(16))


def test_a_candidate_that_returns_and_wins_has_no_losses():
    found = weighting(losses={"back": 6}, back=Reader(), other=Reader((1, 0.8, 0)))
    assert (found.weights, found.losses) == ({"back": 1}, {"other": 1})


def test_the_more_accurate_candidate_wins_and_its_error_is_the_known_one():
    found = weighting(good=Reader((1, 0.3, 0)), bad=Reader((1, 0.8, 0)))
    assert (found.weights, found.convincing, found.exact) == ({"good": 1}, True, False)
    noise = np.array([episode.observations[0, 1] for episode in NORMAL])
    expected = np.mean((0.3 * noise) ** 2) / NORMAL.returns.var()
    assert found.errors["good"] == pytest.approx(expected, rel=0.02)


def test_of_two_equals_the_one_that_pays_earlier_wins():
    found = weighting(late=Reader(start=5), early=Reader(start=1, complexity=2))
    assert (found.weights, found.exact) == ({"early": 1}, True)


@pytest.mark.parametrize(("noise", "winner"), [(0.03, "stepwise"), (0.2, "foreseeing")])
def test_only_a_closer_fit_of_the_step_reward_beats_a_model_that_foresees(noise, winner):
    foreseeing = Reader((1, 0.1, 0), foresees=True)
    found = weighting(foreseeing=foreseeing, stepwise=Reader((1, noise, 0), start=5))
    assert found.weights == {winner: 1}


def test_independent_errors_are_averaged():
    assert weighting(a=Reader((1, 0.5, 0)), b=Reader((1, 0, 0.5))).weights == pytest.approx(
        {"a": 0.5, "b": 0.5}, abs=0.11
    )


def test_noise_gets_no_weight():
    found = weighting(noise=Reader((0, 1, 0)))
    assert (found.weights, found.convincing) == ({}, False)


def test_a_fit_of_the_last_step_alone_gets_no_weight():
    found = weighting(hindsight=Reader((3, 0, 0), start=STEPS - 1))
    assert (found.weights, found.fits_only_in_hindsight) == ({}, True)


@pytest.mark.parametrize("episodes", [NORMAL, RARE])
def test_the_order_of_candidates_decides_no_tie(episodes):
    models = {"a": Reader(complexity=3), "b": Reader(complexity=1), "c": Reader(complexity=2)}
    for order in permutations(models):
        assert weighting(episodes, **{name: models[name] for name in order}).weights == {"b": 1}


@pytest.mark.parametrize(("size", "is_found"), [(0, False), (0.01, True)])
def test_small_step_rewards_count_beside_a_large_fine_if_the_fit_is_exact(size, is_found):
    rewards = size * np.random.default_rng(0).normal(size=(32, STEPS))
    rewards[::2, -1] -= 1
    returns = rewards.sum(axis=1)
    result = OutOfFold(list(rewards.cumsum(axis=1)), returns, np.full(32, returns.mean()))
    assert is_step_reward(result) == is_found


def test_one_short_episode_does_not_count_against_the_step_reward():
    # Only the folds that have seen it can tell a step cost from a constant.
    taxi = gym.make(TASKS["Taxi"].env_id, max_episode_steps=60)
    played = rg.collect(taxi, 128, seed=1)
    assert min(map(len, played)) < 60
    late = played.replaced(withheld(each, each.total_reward) for each in played)
    assert rg.AutoModel(seed=1).fit(late).choice == "sparse"
