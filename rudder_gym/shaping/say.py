"""The one owner of say online: it tests a model on unseen episodes, and sets its mixing weight."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rudder_gym.core.capabilities import UNKNOWN_TIMING, timing_of
from rudder_gym.core.criterion import (
    CHECKPOINTS,
    SHARES,
    SIGNIFICANT,
    SMALL_ERROR,
    at_checkpoints,
    deserved_share,
    evidence,
)
from rudder_gym.core.model import ReturnModel
from rudder_gym.data.buffer import least_needed
from rudder_gym.data.episodes import Episode, all_equal
from rudder_gym.data.sampling import off_median

WINDOW = 48
"""This many of the latest episodes give the held-out error, and test the lags."""
MAX_TESTS = 256
"""The evidence is from at most this many episodes, or segments of them."""
_MIN_TESTS = 6
"""No fewer decide anything."""
_MULTIPLES = (2, 4, 8, 16, 32)
"""A cautious model understates, so multiples of its credit count as evidence too."""
_TOLERANCE = 0.2
"""Say is kept while the credit adds no more than about this share to the variance."""


class Verdict(NamedTuple):
    """What the recent unseen episodes show of a model.

    Attributes:
        say: The mixing weight that they support.
        error: The root mean square error of the reward to go before the last step, or NaN.
        least_error: Its lower confidence bound, since a few rare outcomes can make most of it.
    """

    say: float
    error: float = math.nan
    least_error: float = math.nan

    @property
    def is_full(self) -> bool:
        """Whether the model alone decides the rewards."""
        return self.say == 1

    @property
    def is_weak(self) -> bool:
        """Whether the env's rewards still count for more than the credit."""
        return self.say < 0.5


class HeldOutScore(NamedTuple):
    """How a model did on one unseen episode.

    Attributes:
        error: The reward to go that the model predicted before the last step, minus the true one.
        lag_gain: From -1 to 1, how much the model's lags explained of the earlier rewards.
    """

    error: float
    lag_gain: float


class Judge:
    """Tests a model on episodes that it had not seen, and decides its say.

    Attributes:
        scores: Those of the recent episodes, oldest first.
        tests: For each episode or segment, what `at_checkpoints` gives.
    """

    def __init__(self, scores: Iterable[Any] = (), tests: Iterable[np.ndarray] = ()) -> None:
        self.scores = deque((HeldOutScore(*row) for row in scores), WINDOW)
        self.tests = list(tests)

    def observe(self, model: ReturnModel, episode: Episode, predictions: np.ndarray) -> None:
        """Score the `predictions` (T,) that `model` made in `episode`."""
        if len(episode) == 1:  # there is no earlier step to move reward to
            return
        timing, start, paid = timing_of(model), 0, 0.0
        error = predictions[-2] - episode.total_reward
        self.scores.append(HeldOutScore(error, timing.lag_gain(episode)))
        for segment in timing.segments(episode):
            if len(segment) > 1:
                self.tests.append(at_checkpoints(predictions[start:] - paid, segment.rewards))
            start, paid = start + len(segment), paid + segment.total_reward
        if timing is UNKNOWN_TIMING:
            # No test has shown whether time itself earns the return, so the guess may not use it.
            self.tests[-1][0] = 0
        if timing.is_all_late():
            # Such a model is not shown the last reward, so its last word on it can be tested. If
            # that is right, an agent's critic can make up for credit that swings before it.
            self.tests[-1][2, -1] = predictions[-1] - episode.rewards[:-1].sum()
        # A run of equal rewards must not displace the rare others.
        rewards = [test.item(1, -1) for test in self.tests]
        while len(rewards) > MAX_TESTS:
            index = least_needed(rewards)
            del self.tests[index], rewards[index]

    def verdict(self, before: float, revisable: bool) -> Verdict:
        """The verdict of the tests. `earned_say` has the arguments."""
        if not self.scores:
            return Verdict(before)
        errors, lag_gains = np.transpose(self.scores)
        say = max(earned_say(self._rows(), before, revisable), _say_for_lags(lag_gains))
        doubt = np.std(errors**2) * np.sqrt(SIGNIFICANT / len(errors))
        return Verdict(say, self.error, math.sqrt(max(self.error**2 - doubt, 0)))

    def choose(
        self, old: ReturnModel, new: ReturnModel, verdict: Verdict
    ) -> tuple[ReturnModel, float]:
        """The model to go on with after a refit, and its say. The `verdict` is on the `old` one."""
        if proven := timing_of(new).proven_say():
            self.tests.clear()  # the mistakes of earlier models must not count against it
            return new, proven
        if verdict.say and timing_of(old).ends_late() and timing_of(new).ends_late():
            return old, verdict.say
        return new, verdict.say * new.has_credit

    @property
    def can_reject(self) -> bool:
        """Whether there are 12 tests, of which 6 have a last reward other than the median."""
        rewards = self._rows()[:, 1, -1]
        return len(rewards) >= 2 * _MIN_TESTS and off_median(rewards) >= _MIN_TESTS

    @property
    def error(self) -> float:
        """The root mean square of the errors, in reward units; NaN without scores."""
        squares = [score.error**2 for score in self.scores]
        return float(np.sqrt(np.mean(squares))) if squares else math.nan

    def why_no_say(self) -> str:
        """In words, why the tests support no say."""
        if len(self.tests) < _MIN_TESTS:
            return "too few unseen episodes have tested the model"
        if all_equal(self._rows()[:, 1, -1]):
            return "the episodes that tested the model all ended with the same reward"
        return "the model has not predicted the late reward of unseen episodes better than chance"

    def to_state(self) -> list[np.ndarray]:
        """The constructor's arguments."""
        return [np.array(self.scores), self._rows()]

    def _rows(self) -> np.ndarray:
        return np.reshape(self.tests, (-1, 3, CHECKPOINTS))


def earned_say(tests: np.ndarray, before: float, revisable: bool) -> float:
    """From 0 to 1: the say that `tests` (N, 3, CHECKPOINTS) support.

    Args:
        tests: As from `at_checkpoints`.
        before: The say so far. It stays until it is clearly worse than none, even just before
            the end: as an agent masters a task there is less to predict, and a change of the
            rewards would upset its value function.
        revisable: Whether rewards that were paid are rewritten when the model changes. Only then is
            a model trusted in a run of equal rewards, with too few others to test it, since one
            that was fitted on a lucky episode would end an on-policy agent's exploration.
    """
    if len(tests) < _MIN_TESTS:
        return before
    last_rewards = tests[:, 1, -1]
    if revisable and all_equal(tests[-_MIN_TESTS:, 1]) and off_median(last_rewards) < _MIN_TESTS:
        return 1.0
    if all_equal(tests[:, 1]):
        return before
    found = evidence(tests[None], np.array([*SHARES, *_MULTIPLES, before])[:, None])
    by_share, so_far = found[: len(SHARES)], max(found[-1].mean(), found[-1, -1])
    # Where lengths vary, the guess that knows the time can beat even the true step rewards.
    is_right = np.var(tests[:, 2, -1] - last_rewards) < SMALL_ERROR * np.var(last_rewards)
    kept = before if is_right or so_far > -SIGNIFICANT - _TOLERANCE * len(tests) else 0.0
    is_earned = found.mean(axis=1).max() > SIGNIFICANT
    return max(kept, deserved_share(by_share)) if is_earned else kept


def _say_for_lags(gains: np.ndarray) -> float:
    """1 if lags explained the rewards significantly better than the steps on which they came."""
    is_significant = gains.mean() > np.sqrt(SIGNIFICANT / len(gains)) * gains.std()
    return float(len(gains) >= _MIN_TESTS and is_significant)
