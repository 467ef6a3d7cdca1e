"""How much say a model has earned on episodes that it had not seen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rudder_gym.episodes import all_equal
from rudder_gym.shaping.buffer import is_high

WINDOW = 24
"""How many recent episodes are judged from each of the high and the low returns."""

_MIN_CORRELATED = 6
# Evidence, in standard errors, at which say starts to rise and at which it is complete.
_DOUBTFUL, _CONVINCING = 1.5, 3.0
_SCORE_DEVIATION = 0.6  # of a score from -1 to 1, when neither side is better


class Verdict(NamedTuple):
    """One unseen episode. Its last step is set aside, because by then the return is known.

    Attributes:
        total: Its return.
        claimed: The mean of the model's prediction minus the reward paid so far.
        owed: The mean of the return minus the reward paid so far.
        error: The model's prediction one step before the end, minus the return.
        naive_error: The same for the guess that the last reward will be the usual one.
    """

    total: float
    claimed: float
    owed: float
    error: float
    naive_error: float

    @classmethod
    def of(cls, predictions: np.ndarray, rewards: np.ndarray, usual: float) -> Verdict:
        """Judge `predictions` (T,) against the `rewards` (T,) that the environment paid."""
        total, paid = rewards.sum(), np.cumsum(rewards[:-1])
        if not paid.size:  # there is no earlier step to move reward to
            return cls(total, 0.0, total, usual - total, usual - total)
        claimed, owed = (predictions[:-1] - paid).mean(), (total - paid).mean()
        return cls(total, claimed, owed, predictions[-2] - total, usual - rewards[-1])


def recent(verdicts: list[Verdict]) -> list[Verdict]:
    """The verdicts still worth keeping, in order. A run of equal returns displaces no others."""
    high = is_high([verdict.total for verdict in verdicts])
    kept = np.concatenate([np.flatnonzero(side)[-WINDOW:] for side in (high, ~high)])
    return [verdicts[index] for index in np.sort(kept)]


def has_both_sides(verdicts: list[Verdict]) -> bool:
    """Whether there are enough high and low returns to find a model wrong."""
    if not verdicts:
        return False
    high = is_high([verdict.total for verdict in verdicts])
    return bool(min(high.sum(), (~high).sum()) >= _MIN_CORRELATED)


def earned_say(verdicts: list[Verdict], revisable: bool) -> float:
    """From 0 to 1: how surely the model foretold reward that the env had yet to pay.

    Foretelling a run of equal returns is thin evidence: a model of one lucky episode does that,
    and an on-policy agent that follows it stops exploring. So it counts only where the rewards
    are `revisable`, as in a relabelled replay buffer.
    """
    if not verdicts:
        return 0.0
    totals, claimed, owed, errors, naive_errors = np.array(verdicts).T
    if all_equal(totals) and not revisable:
        return 0.0
    return max(_say_for_tracking(claimed, owed), _say_for_accuracy(errors**2, naive_errors**2))


def held_out_error(verdicts: list[Verdict]) -> float:
    """The root mean square of the errors, in reward units; NaN without verdicts."""
    return float(np.sqrt(np.mean([v.error**2 for v in verdicts]))) if verdicts else float("nan")


def _say_for_tracking(claimed: np.ndarray, owed: np.ndarray) -> float:
    """Did the model claim more in the episodes that were owed more?"""
    if len(owed) < _MIN_CORRELATED or min(claimed.std(), owed.std()) <= 1e-9 * np.abs(owed).max():
        return 0.0
    correlation = np.corrcoef(claimed, owed)[0, 1]
    evidence = correlation * np.sqrt((len(owed) - 2) / max(1 - correlation**2, 1e-12))
    # A model that overstates gets the share that undoes it. The factor 2 forgives a noisy slope.
    calibration = np.clip(2 * correlation * owed.std() / claimed.std(), 0, 1)
    return _confidence(evidence) * float(calibration)


def _say_for_accuracy(squares: np.ndarray, naive_squares: np.ndarray) -> float:
    """Did it beat the naive guess? This needs fewer episodes than a correlation does."""
    if squares.sum() >= naive_squares.sum() / 2:
        return 0.0
    scores = (naive_squares - squares) / np.maximum(naive_squares + squares, 1e-300)
    return _confidence(scores.sum() / np.sqrt(len(scores)) / _SCORE_DEVIATION)


def _confidence(evidence: float) -> float:
    return float(np.clip((evidence - _DOUBTFUL) / (_CONVINCING - _DOUBTFUL), 0, 1))
