"""The one measure of credit: how much of the variance of the reward to go it removes.

Unseen episodes are compared at checkpoints, which are evenly spaced from the first step to the last
but one. The baseline is a guess that knows the time, and the credit is given that guess too. The
*evidence* for the credit is twice the Gaussian log-likelihood ratio, averaged over the checkpoints:
`episodes * log(variance without the credit / variance with it)`. For credit that knows nothing, and
gets the share that suits it best, it is at most chi-squared with one degree of freedom.
"""

from __future__ import annotations

import numpy as np

from rudder_gym.data.sampling import off_median

CHECKPOINTS = 8
_FRACTIONS = np.linspace(0, 1, CHECKPOINTS)
SIGNIFICANT = 5.0
"""Chance gives this much evidence about once in 100 tests."""
SHARES = np.linspace(0, 1, 21)
"""The shares of the credit that are tried."""
SMALL_ERROR = 0.05
"""Credit is right if its sum leaves under this share of the returns' variance."""
_FLOOR = 0.01
"""This share of the variance counts as left, so that one exact checkpoint cannot decide alone."""


def at_checkpoints(predictions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """(3, CHECKPOINTS) the steps, the reward to go, and what `predictions` (T,) expect of it."""
    steps = (_FRACTIONS * max(len(rewards) - 2, 0)).round().astype(int)
    # The step of a one-step episode can only be compared before its reward is paid.
    paid = np.cumsum(np.append(rewards[:-1], 0))[steps]
    return np.array([steps, rewards.sum() - paid, predictions[steps] - paid])


def evidence(tests: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(W, CHECKPOINTS) the evidence for each weighted sum of credits. It is negative if that harms.

    Args:
        tests: (C, N, 3, CHECKPOINTS) for C models, on the same N episodes.
        weights: (W, C).
    """
    times, values = tests[0, :, 0], np.concatenate([tests[:1, :, 1], tests[:, :, 2]])
    trends = np.vander(times.ravel() / max(times.max(), 1), 3)
    guesses = values.reshape(len(values), -1) @ np.linalg.pinv(trends).T @ trends.T
    misses = values - guesses.reshape(values.shape)
    misses -= misses.mean(axis=1, keepdims=True)
    products = np.einsum("ank,bnk->kab", misses, misses)
    contrasts = np.column_stack([np.ones(len(weights)), -weights])
    left, total = np.sum(contrasts @ products * contrasts, axis=-1).T.clip(0), products[:, 0, 0]
    negligible = 1e-18 * np.sum(values[0] ** 2, axis=0) + 1e-300
    ratios = np.where(total > negligible, left / np.maximum(total, negligible), 1)
    # A few rare outcomes carry all of the variance, however many other episodes there are.
    count = min(len(times), off_median(values[0, :, 0]) ** 2)
    return -max(count - 2, 0) * np.log(_FLOOR + (1 - _FLOOR) * ratios)


def deserved_share(by_share: np.ndarray) -> float:
    """The share for credit with the evidence `by_share` (SHARES, CHECKPOINTS).

    It is all, unless that is worse than the guess, also just before the end: until then an agent's
    own value function can make up for it. A smaller share leaves some of the mean return late.
    """
    if max(by_share[-1].mean(), by_share[-1, -1]) > 0:
        return 1.0
    return float(SHARES[by_share.mean(axis=1).argmax()])
