"""How much say a model has earned on episodes that it had not seen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rudder_gym.episodes import all_equal
from rudder_gym.shaping.buffer import least_needed

WINDOW = 48
"""How many unseen episodes a model is judged on."""

_MIN_CORRELATED = 6
# Evidence, in standard errors, at which say starts to rise and at which it is complete.
_DOUBTFUL, _CONVINCING = 1.5, 3.0
_SCORE_DEVIATION = 0.6  # of a score from -1 to 1, when neither side is better
_TOLERATED = 1.25
"""A model keeps its full say until its squared error is this many times the naive guess's."""


class HeldOutScore(NamedTuple):
    """How a model did on one unseen episode, judged on the late reward alone.

    Attributes:
        last_reward: What the env paid on the last step.
        error: The reward to go that the model predicted one step earlier, minus that reward.
        naive_error: The same for the guess that the last reward will be the usual one.
        lag_gain: From -1 to 1, how much the model's lags explained of the earlier rewards.
    """

    last_reward: float
    error: float
    naive_error: float
    lag_gain: float = 0.0

    @classmethod
    def of(
        cls, predictions: np.ndarray, rewards: np.ndarray, usual: float, lag_gain: float = 0.0
    ) -> HeldOutScore:
        """Judge `predictions` (T,) against the `rewards` (T,) that the environment paid."""
        naive_error = usual - rewards[-1]
        # In an episode of one step, there is no earlier step to move reward to.
        error = predictions[-2] - rewards.sum() if len(rewards) > 1 else naive_error
        return cls(float(rewards[-1]), error, naive_error, lag_gain)


def recent(scores: list[HeldOutScore]) -> list[HeldOutScore]:
    """The scores still worth keeping, in order. A run of equal rewards displaces no others."""
    kept = list(scores)
    while len(kept) > WINDOW:
        del kept[least_needed([score.last_reward for score in kept])]
    return kept


def can_refute(scores: list[HeldOutScore]) -> bool:
    """Whether there are enough different rewards to find a model wrong."""
    if len(scores) < 2 * _MIN_CORRELATED:
        return False
    rewards = np.array([score.last_reward for score in scores])
    return bool(np.count_nonzero(rewards != np.median(rewards)) >= _MIN_CORRELATED)


def earned_say(scores: list[HeldOutScore], revisable: bool, before: float = 0.0) -> float:
    """From 0 to 1: how surely the model foretold reward that the env had yet to pay.

    Foretelling a run of equal rewards is thin evidence: a model of one lucky episode does that,
    and an on-policy agent that follows it stops exploring. So it counts only where the rewards
    are `revisable`, as in a relabelled replay buffer.

    Args:
        scores: The recent scores.
        revisable: Whether rewards that were paid are rewritten when the model changes.
        before: The say so far. As an agent masters a task there is less to foretell, and taking
            the say away for that would upset its value function.
    """
    if not scores:
        return 0.0
    rewards, errors, naive_errors, lag_gains = np.array(scores).T
    for_lags = _say_for_lags(lag_gains)
    if all_equal(rewards) and not revisable:
        return for_lags
    squares, naive_squares = errors**2, naive_errors**2
    if before == 1 and squares.sum() < _TOLERATED * naive_squares.sum():
        return 1.0
    for_tracking = _say_for_tracking(rewards + errors, rewards)
    return max(for_lags, for_tracking, _say_for_accuracy(squares, naive_squares))


def what_is_lacking(scores: list[HeldOutScore]) -> str:
    """In words, why `scores` earn no say."""
    if len(scores) < _MIN_CORRELATED:
        return "too few unseen episodes have tested the model"
    if all_equal(np.array([score.last_reward for score in scores])):
        return "the episodes that tested the model all ended with the same reward"
    return "the model has not foretold the late reward of unseen episodes better than chance"


def held_out_error(scores: list[HeldOutScore]) -> float:
    """The root mean square of the errors, in reward units; NaN without scores."""
    return float(np.sqrt(np.mean([s.error**2 for s in scores]))) if scores else float("nan")


def _say_for_tracking(predicted: np.ndarray, actual: np.ndarray) -> float:
    """Does the predicted reward to go correlate with the actual one?"""
    spread = min(predicted.std(), actual.std())
    if len(actual) < _MIN_CORRELATED or spread <= 1e-9 * np.abs(actual).max():
        return 0.0
    correlation = np.corrcoef(predicted, actual)[0, 1]
    evidence = correlation * np.sqrt((len(actual) - 2) / max(1 - correlation**2, 1e-12))
    # A model that overstates gets the share that undoes it. The factor 2 forgives a noisy slope.
    calibration = np.clip(2 * correlation * actual.std() / predicted.std(), 0, 1)
    return _confidence(evidence) * float(calibration)


def _say_for_accuracy(squares: np.ndarray, naive_squares: np.ndarray) -> float:
    """Did it beat the naive guess? This needs fewer episodes than a correlation does."""
    if squares.sum() >= naive_squares.sum() / 2:
        return 0.0
    scores = (naive_squares - squares) / np.maximum(naive_squares + squares, 1e-300)
    return _confidence(scores.sum() / np.sqrt(len(scores)) / _SCORE_DEVIATION)


def _say_for_lags(gains: np.ndarray) -> float:
    """Did lags explain the rewards better than the steps on which they came?"""
    if len(gains) < _MIN_CORRELATED or gains.mean() <= 0:
        return 0.0
    return _confidence(gains.mean() * np.sqrt(len(gains) - 1) / max(gains.std(), 1e-12))


def _confidence(evidence: float) -> float:
    return float(np.clip((evidence - _DOUBTFUL) / (_CONVINCING - _DOUBTFUL), 0, 1))
