"""Works out when an env pays its rewards, and so what is left for a model to explain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rudder_gym.auto.candidates import Candidate, Fallbacks
from rudder_gym.auto.event_timing import (
    MIN_VARIANCE_SHARE,
    SEGMENT_ERROR_RATIO,
    as_segment_sums,
    explain_on_time,
)
from rudder_gym.auto.lags import LagFit, LagPredictor
from rudder_gym.core.model import ReturnModel
from rudder_gym.data.episodes import Episode, Episodes, all_equal
from rudder_gym.data.sampling import latest
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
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
_PERIODIC_ERROR = 0.05
"""Rewards paid at a fixed period are segment sums if that leaves under 5% of their variance."""
_NOISY_ERROR = 0.1
"""If the per-step model leaves over 10% of the variance, the noise could hide a late reward."""
_EVENT_ERROR = 0.75
"""Rewards are on time if picture events of their own step leave under 75% of their variance."""
_LATE_VARIANCE_RATIO = 3.0
_SMALL_SAMPLE_MARGIN = 40.0
"""With N episodes, the last step's residual variance must be (3 + 40 / N) times the others'."""


class Timing(NamedTuple):
    """When an env pays.

    Attributes:
        kind: `AT_THE_END` if only the last step pays. `IN_SEGMENTS` if each reward is the sum over
            the steps since the one before. Otherwise `ON_TIME`, apart from `lags` and a late part
            of the last reward.
        lags: Predicts the lagged reward that is pending, if there is any.
        horizon: The length of every episode, or 0 if they differ.
    """

    kind: str
    lags: LagFit | None
    horizon: int


def find_timing(
    episodes: Episodes,
    fit_encoders: Callable[[Episodes], Encoders],
    frames_reader: Candidate | None,
    fallbacks: Fallbacks,
) -> tuple[Timing, Episodes | None]:
    """The timing, and episodes whose only reward is the late one to explain, if there is any.

    Args:
        episodes: With the env's rewards.
        fit_encoders: Fits the encoders through which steps are read.
        frames_reader: A candidate that counts events in the episodes' frames, if they have any.
        fallbacks: If there are any, the encoders read pictures, and get as few steps as they do.
    """
    horizon = horizon_of(episodes)
    early = np.concatenate([episode.rewards[:-1] for episode in episodes])
    if not early.any():
        return Timing(AT_THE_END, None, horizon), episodes
    density = np.count_nonzero(early) / len(early)
    if frames_reader:
        whole = episodes.subset(frames_reader.traits.readable(episodes))
        # Other entries may explain more than events do. Pooled pictures would not.
        limit = _EVENT_ERROR if fallbacks.names else _NOISY_ERROR
        if found := _by_events(whole, frames_reader.model, density, limit):
            return Timing(found[0], None, horizon), found[1]
    episodes = latest(episodes, fallbacks.steps)
    encoders = fit_encoders(episodes)
    encoded = encoders.encode(episodes)
    features = StepFeatures.fit(encoded, encoders, history=False)
    regression = RewardRegression(encoded, features)
    formula, error = regression.with_lags() or (regression.on_time, regression.error)

    if density <= _MAX_SEGMENT_DENSITY and error > MIN_VARIANCE_SHARE * regression.variance:
        segments = _latest_segments(episodes)
        per_step = RewardRegression(encoded, features, paid_only=True)
        limit = SEGMENT_ERROR_RATIO * per_step.error - MIN_VARIANCE_SHARE * per_step.variance
        if np.gcd.reduce([edge for episode in episodes for edge in _edges(episode)[:-1]]) > 1:
            limit = max(limit, _PERIODIC_ERROR * per_step.variance)
        if _are_sums(segments, encoders, features, min(limit, error / density)):
            return Timing(IN_SEGMENTS, None, horizon), episodes.replaced(segments)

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
    return timing, _paid_last(episodes, late)


def horizon_of(episodes: Episodes) -> int:
    """The length of every episode, or 0 if they differ."""
    lengths = {len(episode) for episode in episodes}
    return lengths.pop() if len(lengths) == 1 else 0


def _by_events(
    episodes: Episodes, model: ReturnModel, density: float, limit: float
) -> tuple[str, Episodes | None] | None:
    """The kind of timing and what is left to explain, if the events' error is under `limit`."""
    if density <= _MAX_SEGMENT_DENSITY:
        segments = episodes.replaced(_latest_segments(episodes))
        if sums := as_segment_sums(model, segments):
            return IN_SEGMENTS, sums
    # Pooled pictures may predict an on-time reward in advance, which would look like a lag.
    error, late, noise = explain_on_time(episodes)
    if error >= limit:
        return None
    return ON_TIME, _paid_last(episodes, late) if _exceeds_noise(late, noise) else None


def segments_of(episode: Episode) -> list[Episode]:
    """`episode`, cut after each reward."""
    return [episode.between(start, stop) for start, stop in pairwise(_edges(episode))]


def _latest_segments(episodes: Episodes) -> list[Episode]:
    spans = [(episode, span) for episode in episodes for span in pairwise(_edges(episode))]
    return [episode.between(*span) for episode, span in spans[-_MAX_SEGMENTS:]]


def _edges(episode: Episode) -> list[int]:
    return [0, *(np.flatnonzero(episode.rewards[:-1]) + 1).tolist(), len(episode)]


def _are_sums(
    segments: Sequence[Episode], encoders: Encoders, features: StepFeatures, limit: float
) -> bool:
    """Whether a sum over steps predicts each segment's reward with an MSE under `limit`."""
    totals = np.array([segment.total_reward for segment in segments])
    if limit <= 0 or all_equal(totals):
        return False
    encoded = encoders.encode(segments)
    return bool(explain_returns(encoded, features)[2] * totals.var() < limit)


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
    return bool(late.var() > (_LATE_VARIANCE_RATIO + _SMALL_SAMPLE_MARGIN / len(late)) * ordinary)


def _paid_last(episodes: Episodes, rewards: np.ndarray) -> Episodes:
    paid = zip(episodes, rewards, strict=True)
    return episodes.replaced(e.with_rewards(np.append(np.zeros(len(e) - 1), r)) for e, r in paid)
