"""How soon in an episode a model's credit is paid."""

from collections.abc import Sequence

import numpy as np

_MOST_TIMES = 1024
_LEAST_OPEN = 0.05
"""Of the outcomes' variance, this share counts as open after the first step, however little is."""
_ONE_JUMP = 0.99
_LEAST_TOLD, _ENOUGH_TOLD = 1e-4, 0.02  # shares of the outcomes' variance
_ABOVE_ERROR = 4.0
_SMOOTHER = 0.25  # a share of the outcomes' squares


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


def is_one_jump(curves: Sequence[np.ndarray]) -> bool:
    """Whether each episode's credit, but for a step cost and the first step's, is one lump."""
    paid = [np.diff(curve) for curve in curves if len(curve) > 1]
    squares = [(each - np.median(each)) ** 2 for each in paid]
    return bool(sum(map(np.max, squares)) > _ONE_JUMP * sum(map(np.sum, squares)))


def is_hindsight(curves: Sequence[np.ndarray], outcomes: np.ndarray, error: float) -> bool:
    """Whether credit tells episodes apart only on their last step, and is no smoother for it.

    An episode that ends at a goal, or whose last observation shows the outcome, is explained so.
    Small credit beside a large last reward counts if it stands out from the model's `error`, which
    is a share of the outcomes' variance.
    """
    running = np.full((len(curves), max(map(len, curves))), np.nan)
    for row, curve in zip(running, curves, strict=True):
        row[: len(curve) - 1] = curve[:-1]
    told = np.nansum((running[:, :-1] - np.nanmean(running[:, :-1], axis=0)) ** 2, axis=0)
    lumps = sum((np.diff(curve, prepend=0) ** 2).sum() for curve in curves)
    needed = np.clip(_ABOVE_ERROR * error, _LEAST_TOLD, _ENOUGH_TOLD)
    is_blind = told.max(initial=0) < needed * len(curves) * outcomes.var()
    return bool(is_blind and lumps > _SMOOTHER * (outcomes**2).sum())
