"""The evidence for credit, against a naive loop and against chance."""

import numpy as np
import pytest

from rudder_gym.core.criterion import CHECKPOINTS, SHARES, SIGNIFICANT, at_checkpoints, evidence

STEPS = CHECKPOINTS + 1  # so that every step but the last is a checkpoint


def rows(curves, returns):
    pairs = zip(curves, returns, strict=True)
    return np.array([[at_checkpoints(c, np.eye(len(c))[-1] * total) for c, total in pairs]])


def test_checkpoints_use_every_reward_and_end_before_the_last():
    steps, to_go, credit = at_checkpoints(np.array([1.0, 4.0, 99.0]), np.array([0.5, 1.0, 3.0]))
    assert set(zip(steps, to_go, credit, strict=True)) == {(0, 4, 0.5), (1, 3, 2.5)}


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_it_is_the_log_ratio_of_variances_at_each_step(scale):
    earned = scale * np.random.default_rng(0).normal(3, 1, (40, STEPS))
    curves, returns = earned.cumsum(axis=1), earned.sum(axis=1)
    ratios = [np.var(returns - curves[:, t] / 2) / np.var(returns) for t in range(CHECKPOINTS)]
    expected = -38 * np.log(0.01 + 0.99 * np.array(ratios))
    np.testing.assert_allclose(evidence(rows(curves, returns), np.array([[0.5]])), [expected])


def test_credit_that_knows_only_the_time_has_none():
    lengths = np.random.default_rng(0).integers(5, 60, 100)
    curves = [-0.01 * np.arange(length) for length in lengths]
    found = evidence(rows(curves, 1 - 0.01 * lengths), np.ones((1, 1)))
    np.testing.assert_allclose(found, 0, atol=1e-6)


@pytest.mark.parametrize("count", [8, 64])
@pytest.mark.parametrize("outcome", [lambda x: x, lambda x: 1.0 * (x > 1)])
def test_chance_is_seldom_significant(count, outcome):
    rng, best = np.random.default_rng(0), []
    for _ in range(300):
        guesses, returns = outcome(rng.normal(size=(2, count)))
        tests = rows(np.outer(guesses, np.ones(STEPS)), returns)
        best.append(evidence(tests, SHARES[:, None]).mean(axis=1).max())
    assert np.mean(np.array(best) > SIGNIFICANT) < 0.03
