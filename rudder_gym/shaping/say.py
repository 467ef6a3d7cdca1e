"""How much say a model has earned on episodes that it had not seen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rudder_gym.shaping.buffer import is_high

WINDOW = 24
"""How many recent episodes are judged from each of the high and the low returns."""

_MIN_EPISODES = 6
# The correlation's t-statistic at which say starts to rise, and at which it is complete.
_DOUBTFUL, _CONVINCING = 1.5, 3.5


class Verdict(NamedTuple):
    """One unseen episode. Its last step is set aside, because by then the return is known.

    Attributes:
        total: Its return.
        claimed: The mean of the model's prediction minus the reward paid so far.
        owed: The mean of the return minus the reward paid so far.
        error: The model's prediction one step before the end, minus the return.
    """

    total: float
    claimed: float
    owed: float
    error: float

    @classmethod
    def of(cls, predictions: np.ndarray, rewards: np.ndarray) -> Verdict:
        """Judge `predictions` (T,) against the `rewards` (T,) that the environment paid."""
        total, paid = rewards.sum(), np.cumsum(rewards[:-1])
        if not paid.size:
            return cls(total, 0.0, total, predictions[0] - total)
        claimed = predictions[:-1] - paid
        return cls(total, claimed.mean(), (total - paid).mean(), predictions[-2] - total)


def recent(verdicts: list[Verdict]) -> list[Verdict]:
    """The verdicts still worth keeping, in order.

    Both sides are kept, because a run of equal returns says nothing about a model.
    """
    high = is_high([verdict.total for verdict in verdicts])
    kept = np.concatenate([np.flatnonzero(side)[-WINDOW:] for side in (high, ~high)])
    return [verdicts[index] for index in np.sort(kept)]


def has_both_sides(verdicts: list[Verdict]) -> bool:
    """Whether there are enough high and low returns to judge a model by."""
    if not verdicts:
        return False
    high = is_high([verdict.total for verdict in verdicts])
    return bool(min(high.sum(), (~high).sum()) >= _MIN_EPISODES)


def earned_say(verdicts: list[Verdict]) -> float:
    """From 0 to 1: how surely the model's credit foretold reward that the env had yet to pay."""
    if len(verdicts) < _MIN_EPISODES:
        return 0.0
    _, claimed, owed, _ = np.array(verdicts).T
    if min(claimed.std(), owed.std()) <= 1e-9 * np.abs(owed).max():
        return 0.0
    correlation = np.corrcoef(claimed, owed)[0, 1]
    evidence = correlation * np.sqrt((len(verdicts) - 2) / max(1 - correlation**2, 1e-12))
    confidence = np.clip((evidence - _DOUBTFUL) / (_CONVINCING - _DOUBTFUL), 0, 1)
    # A model that overstates gets the share that undoes it. The factor 2 forgives a noisy slope.
    calibration = np.clip(2 * correlation * owed.std() / claimed.std(), 0, 1)
    return float(confidence * calibration)


def held_out_error(verdicts: list[Verdict]) -> float:
    """The root mean square of the errors, in reward units; NaN without verdicts."""
    return float(np.sqrt(np.mean([v.error**2 for v in verdicts]))) if verdicts else float("nan")
