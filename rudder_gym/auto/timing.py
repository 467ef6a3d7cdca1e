"""Works out when an env pays its rewards, and so what is left for a model to explain."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rudder_gym.auto.candidates import Candidate
from rudder_gym.auto.event_timing import (
    MIN_VARIANCE_SHARE,
    SEGMENT_ERROR_RATIO,
    as_segment_sums,
    explain_on_time,
)
from rudder_gym.auto.lags import LagFit, LagPredictor
from rudder_gym.core.criterion import SIGNIFICANT, at_checkpoints, evidence
from rudder_gym.core.model import ReturnModel
from rudder_gym.data.episodes import Episode, Episodes, all_equal
from rudder_gym.data.sampling import latest
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.formula.formula import Formula, SparsePredictor
from rudder_gym.formula.search import explain_returns
from rudder_gym.formula.step_features import StepFeatures
from rudder_gym.formula.step_rewards import LaggedFormula, RewardRegression

# Files store these strings.
AT_THE_END = "at the end"
IN_SEGMENTS = "in lumps"
ON_TIME = "on time"

_MAX_SEGMENT_DENSITY = 0.55
"""Segment sums are tested only if at most this share of steps pay: every second, and a margin."""
_MAX_SEGMENTS = 1024
"""Test on this many of the latest segments."""
_CLOSE_ERROR = 0.05
"""Rewards that come at a fixed period, or build up, are sums if that leaves 5% of the variance."""
_MIN_BUILT_UP = 16
_BUILT_UP = 0.1
"""Rewards build up if, in 16 or more segments, about 10% of their variance is settled half-way."""
_NOISY_ERROR = 0.1
"""If the per-step model leaves over 10% of the variance, the noise could hide a late reward."""
_EVENT_ERROR = 0.75
"""Rewards are on time if picture events of their own step leave under 75% of their variance."""
_LATE_VARIANCE_RATIO = 3.0
"""The last step's residual holds a late reward if its variance is 3 times the other steps'."""


class Timing(NamedTuple):
    """When an env pays.

    Attributes:
        kind: `AT_THE_END` if only the last step pays. `IN_SEGMENTS` if each reward is the sum over
            the steps since the one before. Otherwise `ON_TIME`, apart from `lags` and a late part
            of the last reward.
        lags: Predicts the lagged reward that is pending, if there is any.
        horizon: The length of every episode, or 0 if they differ.
        ends_by_event: Whether it pays in segments that have no fixed period.
    """

    kind: str
    lags: LagFit | None
    horizon: int
    ends_by_event: bool = False


def find_timing(
    episodes: Episodes,
    fit_encoders: Callable[[Episodes], Encoders],
    candidates: Collection[Candidate],
) -> tuple[Timing, Episodes | None]:
    """The timing, and episodes whose only reward is the late one to explain, if there is any.

    Args:
        episodes: With the env's rewards.
        fit_encoders: Fits the encoders through which steps are read.
        candidates: One may count events in frames. The encoders get as few steps as any of them.
    """
    horizon = horizon_of(episodes)
    early = np.concatenate([episode.rewards[:-1] for episode in episodes])
    if not early.any():
        return Timing(AT_THE_END, None, horizon), episodes
    density = np.count_nonzero(early) / len(early)
    steps = min((each.steps for each in candidates), default=np.inf)
    if frames_reader := next((each for each in candidates if each.traits.frames), None):
        whole = episodes.subset(frames_reader.traits.readable(episodes))
        # Other entries may explain more than events do. Pooled pictures would not.
        limit = _EVENT_ERROR if steps < np.inf else _NOISY_ERROR
        if found := _by_events(whole, frames_reader.model, density, limit):
            by_event = found[0] == IN_SEGMENTS and not _is_periodic(episodes)
            return Timing(found[0], None, horizon, by_event), found[1]
    episodes = latest(episodes, steps)
    encoders = fit_encoders(episodes)
    encoded = encoders.encode(episodes)
    features = StepFeatures.fit(encoded, encoders, history=False)
    regression = RewardRegression(encoded, features)
    formula, error = regression.with_lags() or (regression.on_time, regression.error)

    if density <= _MAX_SEGMENT_DENSITY:
        segments, limit = latest_segments(episodes), 0.0
        if error > MIN_VARIANCE_SHARE * regression.variance:
            per_step = RewardRegression(encoded, features, paid_only=True)
            limit = SEGMENT_ERROR_RATIO * per_step.error - MIN_VARIANCE_SHARE * per_step.variance
            if _is_periodic(episodes):
                limit = max(limit, _CLOSE_ERROR * per_step.variance)
        parts = encoders.encode(segments)
        if _are_sums(parts, features, min(limit, error / density)) or _build_up(parts, features):
            timing = Timing(IN_SEGMENTS, None, horizon, not _is_periodic(episodes))
            return timing, episodes.replaced(segments)

    late, pending, near_the_end = _last_residuals(encoded, formula)
    lags = None
    if formula.lags.any():
        is_flushed = np.mean((late - pending) ** 2) < np.mean(late**2)
        late = late - pending if is_flushed else late
        predictor = LagPredictor(formula, regression.on_time, 0 if is_flushed else horizon)
        lags = LagFit.of(encoders, predictor, encoded)
    timing = Timing(ON_TIME, lags, horizon)
    ordinary = max(error, near_the_end, 1e-12 * np.mean(early**2))
    is_noisy = error > _NOISY_ERROR * regression.variance and not all_equal(early)
    if all_equal(late) or not (_exceeds_noise(late, ordinary) or is_noisy):
        return timing, None
    return timing, paid_last(episodes, late)


def horizon_of(episodes: Episodes) -> int:
    """The length of every episode, or 0 if they differ."""
    lengths = {len(episode) for episode in episodes}
    return lengths.pop() if len(lengths) == 1 else 0


def _by_events(
    episodes: Episodes, model: ReturnModel, density: float, limit: float
) -> tuple[str, Episodes | None] | None:
    """The kind of timing and what is left to explain, if the events' error is under `limit`."""
    if density <= _MAX_SEGMENT_DENSITY:
        segments = episodes.replaced(latest_segments(episodes))
        if sums := as_segment_sums(model, segments):
            return IN_SEGMENTS, sums
    # Pooled pictures may predict an on-time reward in advance, which would look like a lag.
    error, late, noise = explain_on_time(episodes)
    if error >= limit:
        return None
    return ON_TIME, paid_last(episodes, late) if _exceeds_noise(late, noise) else None


def segments_of(episode: Episode) -> list[Episode]:
    """`episode`, cut after each reward."""
    return [episode.between(start, stop) for start, stop in pairwise(_edges(episode))]


def latest_segments(episodes: Episodes) -> list[Episode]:
    """The latest of the `segments_of` the `episodes`, as many as a refit takes."""
    spans = [(episode, span) for episode in episodes for span in pairwise(_edges(episode))]
    return [episode.between(*span) for episode, span in spans[-_MAX_SEGMENTS:]]


def _edges(episode: Episode) -> list[int]:
    return [0, *(np.flatnonzero(episode.rewards[:-1]) + 1).tolist(), len(episode)]


def _is_periodic(episodes: Episodes) -> bool:
    return bool(np.gcd.reduce([edge for each in episodes for edge in _edges(each)[:-1]]) > 1)


def _are_sums(segments: Sequence[EncodedEpisode], features: StepFeatures, limit: float) -> bool:
    """Whether a sum over steps predicts each segment's reward with an MSE under `limit`."""
    totals = np.array([segment.total_reward for segment in segments])
    if limit <= 0 or all_equal(totals):
        return False
    return bool(explain_returns(segments, features)[2] * totals.var() < limit)


def _build_up(segments: Sequence[EncodedEpisode], features: StepFeatures) -> bool:
    """Whether the size of each reward builds up over its segment, even if its own step shows it."""
    paid = [segment for segment in segments if segment.total_reward and len(segment) > 2]
    if len(paid) < _MIN_BUILT_UP or all_equal(np.array([each.total_reward for each in paid])):
        return False
    terms, weights, unexplained = explain_returns(paid, features)
    credit = SparsePredictor(Formula(features, terms, weights))
    tests = np.array([[at_checkpoints(credit.predict(each), each.rewards) for each in paid]])
    (found,) = evidence(tests, np.ones((1, 1)))
    # What the first step already shows, no later decision has earned.
    earned = np.median(found) - max(found[0], 0)
    return bool(unexplained < _CLOSE_ERROR and earned > SIGNIFICANT + _BUILT_UP * len(paid))


def _last_residuals(
    episodes: Sequence[EncodedEpisode], formula: LaggedFormula
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each last reward's residual, the lagged reward pending then, and the MSE just before."""
    expected, pending = zip(*map(formula.expected, episodes), strict=True)
    misses = [e.rewards - due for e, due in zip(episodes, expected, strict=True)]
    before = np.concatenate([each[-3:-1] for each in misses])
    return np.array([each[-1] for each in misses]), np.array(pending), float(np.mean(before**2))


def _exceeds_noise(late: np.ndarray, ordinary: float) -> bool:
    """Whether the variance of `late` clearly exceeds the `ordinary` MSE of a step."""
    return bool(late.var() > _LATE_VARIANCE_RATIO * ordinary)


def paid_last(episodes: Episodes, rewards: np.ndarray) -> Episodes:
    """`episodes` that pay nothing but `rewards` (N,), each on its last step."""
    paid = zip(episodes, rewards, strict=True)
    return episodes.replaced(e.with_rewards(np.append(np.zeros(len(e) - 1), r)) for e, r in paid)
