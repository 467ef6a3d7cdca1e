"""Works out when an env pays its rewards, and so what is left for a model to explain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rudder_gym.episodes import Episode, Episodes, all_equal
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.fallbacks import Fallbacks, latest
from rudder_gym.models.fit import Fit
from rudder_gym.models.lags import LaggedFormula, LagPredictor, RewardRegression
from rudder_gym.models.picture import timing as picture_timing
from rudder_gym.models.predictor import EncodedEpisode, Encoders
from rudder_gym.models.sparse.search import explain_returns
from rudder_gym.models.sparse.step_features import StepFeatures

AT_THE_END, IN_LUMPS, ON_TIME = "at the end", "in lumps", "on time"

_DENSEST_LUMPS = 0.55  # a lump on every second step, and a margin
_MOST_PIECES = 1024
_LUMPS_ADVANTAGE, _LUMPS_MARGIN = 0.5, 0.01
"""Sums must leave less than this part of what single steps leave, less this share of variance."""
_PERIODIC_ERROR = 0.05
"""Rewards that come on a fixed beat are taken for sums if those leave under this share."""
_NOISY = 0.1
"""On-time rewards with more than this share unexplained can hide a late part of any size."""
_SEEN = 0.75
"""Events that leave less than this share of rewards unexplained show that those are on time."""
_STANDS_OUT, _STANDS_OUT_BY_LUCK = 3.0, 40.0
"""Otherwise the last step must be this many times as surprising, plus this over the episodes."""


class Timing(NamedTuple):
    """When an env pays.

    Attributes:
        kind: `AT_THE_END` if only the last step pays, `IN_LUMPS` if each reward is the sum of the
            steps since the one before, or else `ON_TIME`, but for `lags` and a late part.
        lags: Predicts the lagged reward that is pending, if there is any.
        horizon: The length of every episode, or 0 if they differ.
    """

    kind: str
    lags: Fit | None
    horizon: int


def find_timing(
    episodes: Episodes,
    fit_encoders: Callable[[Episodes], Encoders],
    seeing: ReturnModel | None,
    fallbacks: Fallbacks,
) -> tuple[Timing, Episodes | None]:
    """The timing, and episodes whose only reward is the late one to explain, if there is any.

    Args:
        episodes: With the env's rewards.
        fit_encoders: Fits the encoders through which steps are read.
        seeing: A model that counts events in the episodes' frames, if they have any.
        fallbacks: If there are any, the encoders read pictures, and get as few steps as they do.
    """
    horizon = horizon_of(episodes)
    early = np.concatenate([episode.rewards[:-1] for episode in episodes])
    if not early.any():
        return Timing(AT_THE_END, None, horizon), episodes
    density = np.count_nonzero(early) / len(early)
    if seeing:
        whole = episodes.subset(seeing.can_read(episodes))
        # Other entries may tell more than rough events do. Pooled pictures would not.
        if found := _by_events(whole, seeing, density, _SEEN if fallbacks.names else _NOISY):
            return Timing(found[0], None, horizon), found[1]
    episodes = latest(episodes, fallbacks.steps)
    encoders = fit_encoders(episodes)
    encoded = encoders.encode(episodes)
    features = StepFeatures.fit(encoded, encoders, history=False)
    regression = RewardRegression(encoded, features)
    formula, error = regression.with_lags() or (regression.on_time, regression.error)

    if density <= _DENSEST_LUMPS and error > _LUMPS_MARGIN * regression.variance:
        lumps = _latest_pieces(episodes)
        alone = RewardRegression(encoded, features, paid_only=True)
        limit = _LUMPS_ADVANTAGE * alone.error - _LUMPS_MARGIN * alone.variance
        if np.gcd.reduce([edge for episode in episodes for edge in _edges(episode)[:-1]]) > 1:
            limit = max(limit, _PERIODIC_ERROR * alone.variance)
        if _are_sums(lumps, encoders, features, min(limit, error / density)):
            return Timing(IN_LUMPS, None, horizon), episodes.replaced(lumps)

    late, pending, near_the_end = _last_surprises(encoded, formula)
    lags = None
    if formula.lags.any():
        is_flushed = np.mean((late - pending) ** 2) < np.mean(late**2)
        late = late - pending if is_flushed else late
        predictor = LagPredictor(formula, regression.on_time, 0 if is_flushed else horizon)
        lags = Fit.of(encoders, predictor, encoded)
    timing = Timing(ON_TIME, lags, horizon)
    ordinary = max(error, near_the_end, 1e-12 * np.mean(early**2))
    is_noisy = error > _NOISY * regression.variance and not all_equal(early)
    if all_equal(late) or not (_stands_out(late, ordinary) or is_noisy):
        return timing, None
    return timing, _paid_last(episodes, late)


def horizon_of(episodes: Episodes) -> int:
    """The length of every episode, or 0 if they differ."""
    lengths = {len(episode) for episode in episodes}
    return lengths.pop() if len(lengths) == 1 else 0


def _by_events(
    episodes: Episodes, model: ReturnModel, density: float, limit: float
) -> tuple[str, Episodes | None] | None:
    """The kind of timing and what is left to explain, if events leave under `limit` open."""
    if density <= _DENSEST_LUMPS:
        lumps = episodes.replaced(_latest_pieces(episodes))
        if sums := picture_timing.as_lumps(model, lumps):
            return IN_LUMPS, sums
    # What a picture shows on time, its pooled numbers may foretell, which looks like a lag.
    error, late, noise = picture_timing.explain_on_time(episodes)
    if error >= limit:
        return None
    return ON_TIME, _paid_last(episodes, late) if _stands_out(late, noise) else None


def pieces(episode: Episode) -> list[Episode]:
    """`episode`, cut after each reward."""
    return [episode.between(start, stop) for start, stop in pairwise(_edges(episode))]


def _latest_pieces(episodes: Episodes) -> list[Episode]:
    spans = [(episode, span) for episode in episodes for span in pairwise(_edges(episode))]
    return [episode.between(*span) for episode, span in spans[-_MOST_PIECES:]]


def _edges(episode: Episode) -> list[int]:
    return [0, *(np.flatnonzero(episode.rewards[:-1]) + 1).tolist(), len(episode)]


def _are_sums(
    lumps: Sequence[Episode], encoders: Encoders, features: StepFeatures, limit: float
) -> bool:
    """Whether sums over `lumps` tell their rewards, with a mean squared error under `limit`."""
    totals = np.array([lump.total_reward for lump in lumps])
    if limit <= 0 or all_equal(totals):
        return False
    encoded = encoders.encode(lumps)
    return bool(explain_returns(encoded, features)[2] * totals.var() < limit)


def _last_surprises(
    episodes: Sequence[EncodedEpisode], formula: LaggedFormula
) -> tuple[np.ndarray, np.ndarray, float]:
    """What `formula` misses of each last reward, what is pending then, and its error before."""
    expected, pending = zip(*map(formula.expected, episodes), strict=True)
    misses = [e.rewards - due for e, due in zip(episodes, expected, strict=True)]
    before = np.concatenate([each[-3:-1] for each in misses])
    return np.array([each[-1] for each in misses]), np.array(pending), float(np.mean(before**2))


def _stands_out(late: np.ndarray, ordinary: float) -> bool:
    """Whether `late` varies clearly more than the `ordinary` squared error of a step."""
    return bool(late.var() > (_STANDS_OUT + _STANDS_OUT_BY_LUCK / len(late)) * ordinary)


def _paid_last(episodes: Episodes, rewards: np.ndarray) -> Episodes:
    paid = zip(episodes, rewards, strict=True)
    return episodes.replaced(e.with_rewards(np.append(np.zeros(len(e) - 1), r)) for e, r in paid)
