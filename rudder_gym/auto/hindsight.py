"""Kinds of fit that the variance of the reward to go does not reveal."""

from __future__ import annotations

import numpy as np

from rudder_gym.core.validation import OutOfFold

# Errors are those of the final prediction: squared, and divided by that of the mean return.
EXACT_ERROR = 1e-4
"""An error this small is rounding."""
SOME_FIT_ERROR = 0.8
"""Below this error, a model explains something."""
_MIN_EPISODES = 4
_ERROR_MULTIPLE = 4.0
_MAX_EXPLAINED = 0.02
"""A part of the credit counts if its share of the variance is 4 times the error, or 2%."""
_SMOOTH_SHARE = 0.25
"""Credit is smooth if its sum of squares is at most this share of the returns'."""


def is_step_reward(result: OutOfFold, tolerance: float = EXACT_ERROR) -> bool:
    """Whether its error is below `tolerance`, and its credit is spread over the steps."""
    is_close = result.error < tolerance and len(result.returns) >= _MIN_EPISODES
    return is_close and not is_one_jump(result)


def is_one_jump(result: OutOfFold) -> bool:
    """Whether each episode's credit is on one step, apart from a step cost and the first step's."""
    paid = [np.diff(curve) for curve in result.curves if len(curve) > 1]
    squares = [(each - np.median(each)) ** 2 for each in paid]
    return bool(sum(map(np.max, squares)) > (1 - _negligible(result)) * sum(map(np.sum, squares)))


def is_hindsight(result: OutOfFold) -> bool:
    """Whether it fits, but its credit separates episodes only on their last step, and abruptly.

    That happens if an episode ends at a goal, or if its last observation shows the outcome.
    """
    curves, returns = result.curves, result.returns
    if result.error >= SOME_FIT_ERROR or len(returns) < _MIN_EPISODES:
        return False
    running = np.full((len(curves), max(map(len, curves))), np.nan)
    for row, curve in zip(running, curves, strict=True):
        row[: len(curve) - 1] = curve[:-1]
    spread = np.nansum((running[:, :-1] - np.nanmean(running[:, :-1], axis=0)) ** 2, axis=0)
    squares = sum((np.diff(curve, prepend=0) ** 2).sum() for curve in curves)
    is_uninformative = spread.max(initial=0) < _negligible(result) * len(curves) * returns.var()
    return bool(is_uninformative and squares > _SMOOTH_SHARE * (returns**2).sum())


def _negligible(result: OutOfFold) -> float:
    return float(np.clip(_ERROR_MULTIPLE * result.error, EXACT_ERROR, _MAX_EXPLAINED))
