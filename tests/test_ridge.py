"""The additive model's solver, against least squares and against known weights."""

import numpy as np
import pytest

from rudder_gym.models.additive.ridge import fit_ridge, refit_ridge


def problem(rows, columns, noise):
    rng = np.random.default_rng(0)
    features, free = rng.normal(size=(rows, columns)), rng.uniform(1, 2, (rows, 1))
    weights = np.append([3.0, -2.0, 1.0], np.zeros(columns - 3))
    return (
        features,
        features @ weights + 50 * free[:, 0] + noise * rng.normal(size=rows),
        free,
        weights,
    )


def test_with_plenty_of_data_it_is_least_squares():
    features, targets, free, _ = problem(2000, 3, noise=0.5)
    weights, slope, _ = fit_ridge(features, targets, np.zeros(3, int), free)
    expected = np.linalg.lstsq(np.column_stack([features, free]), targets, rcond=None)[0]
    np.testing.assert_allclose([*weights, *slope], expected, atol=2e-3)


def test_it_finds_the_one_group_that_matters_among_more_features_than_rows():
    features, targets, free, true = problem(60, 100, noise=0.1)
    weights = fit_ridge(features, targets, np.arange(100) // 10, free).weights
    shortest = np.linalg.lstsq(features, targets - 50 * free[:, 0], rcond=None)[0]
    assert np.linalg.norm(weights - true) < 0.2 * np.linalg.norm(shortest - true)


def test_noise_gets_far_smaller_weights_than_least_squares_gives_it():
    features, _, free, _ = problem(80, 40, noise=0)
    targets = np.random.default_rng(1).normal(size=80)
    weights = fit_ridge(features, targets, np.zeros(40, int), free).weights
    unshrunk = np.linalg.lstsq(features, targets, rcond=None)[0]
    assert np.linalg.norm(weights) < 0.4 * np.linalg.norm(unshrunk)


def test_the_free_feature_alone_is_fitted_exactly():
    features, _, free, _ = problem(10, 5, noise=0)
    weights, slope, _ = fit_ridge(features, 7 * free[:, 0], np.arange(5), free)
    assert not weights.any() and slope == pytest.approx([7])


@pytest.mark.parametrize("rows", [30, 200])
def test_a_refit_minimises_the_error_plus_the_kept_priors_penalty(rows):
    features, targets, free, _ = problem(rows, 60, noise=0.5)
    first = fit_ridge(features, targets, np.arange(60) // 20, free)
    again = refit_ridge(features, targets, first.prior, free)
    np.testing.assert_allclose(again.weights, first.weights, atol=1e-6)

    others = targets[::-1]
    weights, slope, _ = refit_ridge(features, others, first.prior, free)
    penalty = np.column_stack([np.diag(1 / first.prior), np.zeros(60)])
    stacked = np.vstack([np.column_stack([features, free]), penalty])
    expected = np.linalg.lstsq(stacked, np.append(others, np.zeros(60)), rcond=None)[0]
    np.testing.assert_allclose([*weights, *slope], expected, atol=1e-6)
