"""Tests for credit that fits the return but comes too late, or too abruptly, to help an agent."""

from collections.abc import Sequence

import numpy as np

_ONE_JUMP_SHARE = 0.99
"""Credit is one jump if each episode's largest step holds this share of the sum of squares."""
_ERROR_MULTIPLE = 4.0
_MIN_EXPLAINED = 1e-4
_MAX_EXPLAINED = 0.02
"""Early credit counts if its variance is 4 times the model's error, clipped to these two shares of
the returns' variance."""
_SMOOTH_SHARE = 0.25
"""Credit is smooth if its sum of squares is at most this share of the returns'."""


def is_one_jump(curves: Sequence[np.ndarray]) -> bool:
    """Whether each episode's credit is on one step, apart from a step cost and the first step's."""
    paid = [np.diff(curve) for curve in curves if len(curve) > 1]
    squares = [(each - np.median(each)) ** 2 for each in paid]
    return bool(sum(map(np.max, squares)) > _ONE_JUMP_SHARE * sum(map(np.sum, squares)))


def is_hindsight(curves: Sequence[np.ndarray], returns: np.ndarray, error: float) -> bool:
    """Whether credit separates episodes only on their last step, and is not smooth either.

    That happens if an episode ends at a goal, or if its last observation shows the outcome.

    Args:
        curves: Cumulative credit (T,), for each of N episodes.
        returns: (N,).
        error: The model's squared error, as a share of the returns' variance.
    """
    running = np.full((len(curves), max(map(len, curves))), np.nan)
    for row, curve in zip(running, curves, strict=True):
        row[: len(curve) - 1] = curve[:-1]
    spread = np.nansum((running[:, :-1] - np.nanmean(running[:, :-1], axis=0)) ** 2, axis=0)
    squares = sum((np.diff(curve, prepend=0) ** 2).sum() for curve in curves)
    needed = np.clip(_ERROR_MULTIPLE * error, _MIN_EXPLAINED, _MAX_EXPLAINED)
    is_uninformative = spread.max(initial=0) < needed * len(curves) * returns.var()
    return bool(is_uninformative and squares > _SMOOTH_SHARE * (returns**2).sum())
