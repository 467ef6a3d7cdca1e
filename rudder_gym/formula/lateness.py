"""How late in an episode credit is paid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_MOST_TIMES = 1024
_LEAST_OPEN = 0.05
"""Of the outcomes' variance, this share counts as open after the first step, however little is."""


def lateness(curves: Sequence[np.ndarray], outcomes: np.ndarray) -> float:
    """The variance of the reward to go on an average step, as a share of that after the first.

    It is 0 if the first step pays the outcome, and about 1 if only the last does. Foretelling the
    outcome from the initial state does not lower it, since no action earned that.

    Args:
        curves: Cumulative credit (T,), for each of N episodes. Their lengths may differ.
        outcomes: (N,).
    """
    longest = max(map(len, curves))
    times = np.arange(0, longest, 1 + longest // _MOST_TIMES)
    credit = np.array([curve.take(times, mode="clip") for curve in curves])
    to_go = (outcomes[:, None] - credit).var(axis=0)
    return float(to_go.mean() / (to_go[0] + _LEAST_OPEN * outcomes.var() + 1e-300))
