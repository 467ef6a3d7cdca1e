"""The one owner of say online: it tests a model on unseen episodes, and sets its mixing weight."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rudder_gym.core.capabilities import timing_of
from rudder_gym.core.model import ReturnModel
from rudder_gym.data.buffer import least_needed
from rudder_gym.data.episodes import Episode, all_equal

WINDOW = 48
"""How many unseen episodes a model is judged on."""

_MIN_CORRELATED = 6
"""The fewest episodes on which a correlation or a t-test is computed."""
_NO_SAY_T = 1.5
_FULL_SAY_T = 3.0
"""Say rises linearly from 0 to 1 as a test statistic goes from 1.5 to 3 standard errors."""
_NULL_STD = 0.6
"""The standard deviation of (a - b) / (a + b) for two equally good squared errors a and b."""
_KEEP_RATIO = 1.25
"""A model keeps its full say until its squared error is this many times the baseline's."""
_CHANCE_SAY = 0.5
"""Even a useless model gets up to this much say now and then."""


class Verdict(NamedTuple):
    """What the recent unseen episodes show of a model.

    Attributes:
        say: The mixing weight that they support.
        error: The root mean square error of the reward to go before the last step, or NaN.
        reward_std: The standard deviation of their last rewards.
    """

    say: float
    error: float = math.nan
    reward_std: float = 0.0

    @property
    def is_full(self) -> bool:
        """Whether the model alone decides the rewards."""
        return self.say == 1

    @property
    def is_weak(self) -> bool:
        """Whether chance could have given this say."""
        return self.say < _CHANCE_SAY


class HeldOutScore(NamedTuple):
    """How a model did on one unseen episode, judged on the late reward alone.

    Attributes:
        last_reward: What the env paid on the last step.
        error: The reward to go that the model predicted one step earlier, minus that reward.
        naive_error: The same for the baseline, which predicts the recent mean last reward.
        lag_gain: From -1 to 1, how much the model's lags explained of the earlier rewards.
    """

    last_reward: float
    error: float
    naive_error: float
    lag_gain: float = 0.0

    @classmethod
    def of(
        cls, predictions: np.ndarray, rewards: np.ndarray, baseline: float, lag_gain: float = 0.0
    ) -> HeldOutScore:
        """Judge `predictions` (T,) against the `rewards` (T,) that the environment paid."""
        naive_error = baseline - rewards[-1]
        # In an episode of one step, there is no earlier step to move reward to.
        error = predictions[-2] - rewards.sum() if len(rewards) > 1 else naive_error
        return cls(float(rewards[-1]), error, naive_error, lag_gain)


class Judge:
    """Scores a model on episodes that it had not seen, and decides its say.

    Attributes:
        scores: The recent scores, oldest first.
    """

    def __init__(self, scores: Iterable[HeldOutScore] = ()) -> None:
        self.scores = list(scores)

    def observe(
        self, model: ReturnModel, episode: Episode, predictions: np.ndarray, earlier: list[Episode]
    ) -> None:
        """Score the `predictions` (T,) that `model` made in `episode`, after the `earlier` ones."""
        baseline = np.array([each.rewards[-1] for each in earlier[-WINDOW:] or [episode]]).mean()
        lag_gain = timing_of(model).lag_gain(episode)
        self.scores.append(HeldOutScore.of(predictions, episode.rewards, baseline, lag_gain))
        # A run of equal rewards must not displace the rare others.
        while len(self.scores) > WINDOW:
            del self.scores[least_needed([score.last_reward for score in self.scores])]

    def verdict(self, before: float, revisable: bool) -> Verdict:
        """The verdict of the recent scores. `earned_say` has the arguments."""
        if not self.scores:
            return Verdict(0.0)
        rewards = np.array([score.last_reward for score in self.scores])
        return Verdict(earned_say(self.scores, revisable, before), self.error, rewards.std())

    def say_for(self, model: ReturnModel, verdict: Verdict, is_as_given: bool) -> float:
        """The say that `model` gets. One that was never refitted keeps its own until tested."""
        if is_as_given and not self._can_reject():
            return model.say
        return verdict.say if model.has_credit else 0.0

    @property
    def error(self) -> float:
        """The root mean square of the errors, in reward units; NaN without scores."""
        squares = [score.error**2 for score in self.scores]
        return float(np.sqrt(np.mean(squares))) if squares else math.nan

    def why_no_say(self) -> str:
        """In words, why the scores support no say."""
        if len(self.scores) < _MIN_CORRELATED:
            return "too few unseen episodes have tested the model"
        if all_equal(np.array([score.last_reward for score in self.scores])):
            return "the episodes that tested the model all ended with the same reward"
        return "the model has not predicted the late reward of unseen episodes better than chance"

    def _can_reject(self) -> bool:
        """Whether there are 12 scores, of which 6 have a last reward other than the median."""
        if len(self.scores) < 2 * _MIN_CORRELATED:
            return False
        rewards = np.array([score.last_reward for score in self.scores])
        return bool(np.count_nonzero(rewards != np.median(rewards)) >= _MIN_CORRELATED)


def earned_say(scores: list[HeldOutScore], revisable: bool, before: float = 0.0) -> float:
    """From 0 to 1: the evidence that the model predicts reward that the env has yet to pay.

    Predicting a run of equal rewards is weak evidence: a model of one lucky episode does that,
    and an on-policy agent that follows it stops exploring. So it counts only where the rewards
    are `revisable`, as in a relabelled replay buffer.

    Args:
        scores: The recent scores.
        revisable: Whether rewards that were paid are rewritten when the model changes.
        before: The say so far. As an agent masters a task there is less to predict, and taking
            the say away for that would upset its value function.
    """
    if not scores:
        return 0.0
    rewards, errors, naive_errors, lag_gains = np.array(scores).T
    for_lags = _say_for_lags(lag_gains)
    if all_equal(rewards) and not revisable:
        return for_lags
    squares, naive_squares = errors**2, naive_errors**2
    if before == 1 and squares.sum() < _KEEP_RATIO * naive_squares.sum():
        return 1.0
    for_correlation = _say_for_correlation(rewards + errors, rewards)
    return max(for_lags, for_correlation, _say_for_accuracy(squares, naive_squares))


def _say_for_correlation(predicted: np.ndarray, actual: np.ndarray) -> float:
    """Does the predicted reward to go correlate with the actual one?"""
    spread = min(predicted.std(), actual.std())
    if len(actual) < _MIN_CORRELATED or spread <= 1e-9 * np.abs(actual).max():
        return 0.0
    correlation = np.corrcoef(predicted, actual)[0, 1]
    evidence = correlation * np.sqrt((len(actual) - 2) / max(1 - correlation**2, 1e-12))
    # Scale by twice the regression slope, so that only a model that overstates clearly is shrunk.
    calibration = np.clip(2 * correlation * actual.std() / predicted.std(), 0, 1)
    return _confidence(evidence) * float(calibration)


def _say_for_accuracy(squares: np.ndarray, naive_squares: np.ndarray) -> float:
    """Did it halve the baseline's squared error? This needs fewer episodes than a correlation."""
    if squares.sum() >= naive_squares.sum() / 2:
        return 0.0
    scores = (naive_squares - squares) / np.maximum(naive_squares + squares, 1e-300)
    return _confidence(scores.sum() / np.sqrt(len(scores)) / _NULL_STD)


def _say_for_lags(gains: np.ndarray) -> float:
    """Did lags explain the rewards better than the steps on which they came?"""
    if len(gains) < _MIN_CORRELATED or gains.mean() <= 0:
        return 0.0
    return _confidence(gains.mean() * np.sqrt(len(gains) - 1) / max(gains.std(), 1e-12))


def _confidence(evidence: float) -> float:
    return float(np.clip((evidence - _NO_SAY_T) / (_FULL_SAY_T - _NO_SAY_T), 0, 1))
