"""How late in an episode credit is paid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_MAX_TIMES = 1024
"""Subsample long episodes to at most this many steps."""
_VARIANCE_FLOOR = 0.05
"""This share of the outcomes' variance is added to the denominator, which may be close to 0."""


def lateness(curves: Sequence[np.ndarray], outcomes: np.ndarray) -> float:
    """The variance of the reward to go, averaged over steps, divided by that after the first step.

    It is 0 if the first step pays the outcome, and about 1 if only the last does. Predicting the
    outcome from the initial state does not lower it, since no action earned that.

    Args:
        curves: Cumulative credit (T,), for each of N episodes. Their lengths may differ.
        outcomes: (N,).
    """
    longest = max(map(len, curves))
    times = np.arange(0, longest, 1 + longest // _MAX_TIMES)
    credit = np.array([curve.take(times, mode="clip") for curve in curves])
    to_go = (outcomes[:, None] - credit).var(axis=0)
    return float(to_go.mean() / (to_go[0] + _VARIANCE_FLOOR * outcomes.var() + 1e-300))
