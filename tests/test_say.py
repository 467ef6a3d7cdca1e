"""The rule by which a model earns its say."""

import gymnasium as gym
import numpy as np
import pytest

import rudder_gym as rg
from rudder_gym.core.criterion import at_checkpoints
from rudder_gym.shaping.say import MAX_TESTS, Judge, earned_say
from tests.tasks import episodes_of

ACTUAL, NOISE = np.random.default_rng(0).normal(size=(2, MAX_TESTS))


def say(actual, predicted, before=0.0, revisable=False):
    pairs = zip(actual, predicted, strict=True)
    tests = np.array([at_checkpoints(np.full(2, p), np.array([0, a])) for a, p in pairs])
    return earned_say(tests, before, revisable)


def test_right_predictions_earn_all_of_it_and_reversed_ones_none():
    actual = ACTUAL[:12]
    assert [say(actual, actual), say(actual, -actual), say(actual, -actual, before=1)] == [1, 0, 0]


def test_a_weak_but_real_model_earns_it():
    assert say(0.3 * ACTUAL + NOISE, 0.3 * ACTUAL) == 1  # R² is 0.08


def test_a_model_that_is_worse_than_a_guess_gets_the_share_that_undoes_that():
    assert say(ACTUAL, 10 * ACTUAL) == pytest.approx(0.1)


def test_say_is_kept_while_the_model_is_about_as_good_as_a_guess():
    assert [say(ACTUAL, 0.3 * NOISE, before) for before in (0, 0.9, 1)] == [0, 0.9, 1]
    assert say(ACTUAL, NOISE, before=1) == 0


@pytest.mark.parametrize(("error", "expected"), [(0, 1), (10, 0)])
def test_right_credit_keeps_it_where_short_episodes_earn_as_much_as_long_ones(error, expected):
    def tested(length, total, noise):
        credit = np.linspace(0, total + error * noise, length - 1)
        return at_checkpoints(np.append(credit, credit[-1]), total * np.eye(length)[-1])

    lengths = np.random.default_rng(0).integers(20, 200, MAX_TESTS)
    tests = np.array(list(map(tested, lengths, 200 + 5 * ACTUAL, NOISE)))
    assert earned_say(tests, before=1, revisable=False) == expected


def test_equal_rewards_earn_it_only_if_they_can_be_rewritten():
    assert [say(np.zeros(20), NOISE[:20], revisable=each) for each in (False, True)] == [0, 1]


def test_a_run_of_equal_rewards_does_not_displace_a_rare_one():
    judge, model = Judge(), rg.SparseModel()
    for reward in [0, 1] + [0] * 2 * MAX_TESTS:
        judge.observe(model, rg.Episode(np.zeros(3), np.zeros(2), [0, reward]), np.full(2, reward))
    assert (len(judge.tests), sum(test[1, -1] for test in judge.tests)) == (MAX_TESTS, 1)


def test_every_segments_reward_tests_the_model():
    def paid_twice(seen):
        rewards = np.kron(seen[:-1].reshape(2, 4).sum(axis=1), np.eye(4)[-1])
        return rg.Episode(seen[:, None], np.zeros(8, int), rewards)

    played = map(paid_twice, np.random.default_rng(0).normal(size=(25, 9)))
    episodes, judge = episodes_of(played, gym.spaces.Discrete(2)), Judge()
    model, unseen = rg.AutoModel(candidates=["sparse"]).fit(episodes[1:]), episodes[0]
    judge.observe(model, unseen, model.predict(unseen))
    _, to_go, credit = np.array(judge.tests)[..., -1].T
    np.testing.assert_allclose(to_go, unseen.rewards[[3, 7]])
    np.testing.assert_allclose(to_go - credit, unseen.observations[[3, 7], 0], atol=1e-4)


@pytest.mark.parametrize(("successes", "expected"), [(1, 1), (3, 1), (8, 0)])
def test_a_few_early_successes_do_not_end_an_off_policy_agents_trust(successes, expected):
    actual = np.arange(20) < successes
    assert say(1.0 * actual, NOISE[:20], revisable=True) == expected
    assert say(1.0 * actual, NOISE[:20]) == 0
