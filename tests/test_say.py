"""The rule by which a model earns its say."""

import numpy as np
import pytest

import rudder_gym as rg
from rudder_gym.shaping.say import WINDOW, HeldOutScore, Judge, earned_say


def scores(actual, predicted):
    usual = np.mean(actual)
    return [HeldOutScore(a, p - a, usual - a) for a, p in zip(actual, predicted, strict=True)]


def test_a_score_is_taken_before_the_last_reward_is_seen():
    score = HeldOutScore.of(np.array([1.0, 4.0, 99.0]), np.array([0.5, 0.0, 3.0]), baseline=2.0)
    assert score == (3.0, 0.5, -1.0, 0.0)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_right_predictions_earn_all_of_it_and_reversed_ones_none(scale):
    actual = scale * np.random.default_rng(0).normal(size=12)
    assert earned_say(scores(actual, actual), revisable=False) == 1
    assert earned_say(scores(actual, -actual), revisable=False) == 0
    assert earned_say(scores(actual, -actual), revisable=False, before=1) == 0


@pytest.mark.parametrize("count", [8, WINDOW])
def test_guesses_seldom_earn_any(count):
    draws = np.random.default_rng(0).normal(size=(1000, 2, count))
    says = np.array([earned_say(scores(*pair), revisable=False) for pair in draws])
    # By Student's t, 7% to 9% of guesses pass 1.5 standard errors, and up to 1.2% pass 3.
    assert 0.04 < np.mean(says > 0) < 0.12
    assert np.mean(says == 1) < 0.025


def test_a_model_that_overstates_gets_twice_the_share_that_undoes_it():
    actual = np.random.default_rng(0).normal(size=WINDOW)
    assert earned_say(scores(actual, 10 * actual), revisable=False) == pytest.approx(0.2)


def test_full_say_is_kept_while_the_model_is_about_as_good_as_a_guess():
    actual = np.random.default_rng(0).normal(size=WINDOW)
    guessing = scores(actual, np.full(WINDOW, actual.mean()))
    assert [earned_say(guessing, False, before) for before in (0, 0.9, 1)] == [0, 0, 1]


def test_a_run_of_equal_rewards_does_not_displace_a_rare_one():
    rewards = [0, 1] + [0] * 200
    judge, model = Judge(), rg.SparseModel()
    for reward in rewards:
        episode = rg.Episode(np.zeros(3), np.zeros(2), [0, reward])
        judge.observe(model, episode, np.full(2, reward), [])
    kept = judge.scores
    assert (len(kept), sum(score.last_reward for score in kept)) == (WINDOW, 1)
