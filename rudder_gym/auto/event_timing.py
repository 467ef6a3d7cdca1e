"""Reward timing from events in full-size pictures, most of which pooling would hide."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rudder_gym._util.trees import Path
from rudder_gym.core.model import ReturnModel
from rudder_gym.core.validation import OutOfFold
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.sampling import folds, latest
from rudder_gym.encoding.event_counts import EventCounts
from rudder_gym.encoding.palette import Palette, PixelStatistics
from rudder_gym.formula.selection import EXACT

SEGMENT_ERROR_RATIO = 0.5
MIN_VARIANCE_SHARE = 0.01
"""Treat rewards as segment sums if that model's error is below half the per-step model's, minus 1%
of the variance. A smaller share than 1% is negligible elsewhere too."""

_MAX_STEPS = 8000
"""Regress on about this many of the latest steps."""
_MAX_EVENTS = 3
"""Explain on-time rewards by at most this many events."""
_MAX_SEGMENTS = 256
"""Cross-validate on this many of the latest segments."""
_MIN_OFF_MEDIAN = 12
"""Cross-validation needs this many segments whose reward differs from the median."""
_DELAY_PENALTY = 1.5
"""An event of the step after a reward must explain this many times as much as one of its own."""
_CUT_STEPS = 8
"""Steps cut from a segment's end, to test whether its reward can be predicted before it shows."""
_LAST_STEP_ERROR = 0.8
"""Under this relative error, the last step of a segment shows something of its reward."""


class OnTime(NamedTuple):
    """How a few events explain rewards on their own steps.

    Attributes:
        error: The share of the early rewards' variance that they leave.
        late: (N,) what they leave of each episode's last reward.
        noise: The variance that `late` would have if no reward were late.
    """

    error: float
    late: np.ndarray
    noise: float


def explain_on_time(episodes: Episodes) -> OnTime:
    """Regress each reward but the last on the few events that explain most of it."""
    recent = latest(episodes, _MAX_STEPS)
    palettes = {
        path: Palette.of([PixelStatistics.of(episode.frames[path]) for episode in episodes])
        for path in episodes[0].frames
    }
    chosen: list[_Term] = []

    def columns(episode: Episode) -> np.ndarray:
        tallies = {path: EventCounts.of(episode.frames[path], p) for path, p in palettes.items()}
        return np.column_stack([np.ones(len(episode)), *(t.values(tallies) for t in chosen)])

    rewards = np.concatenate([episode.rewards[:-1] for episode in recent])
    for _ in range(_MAX_EVENTS + 1):
        known = [columns(episode)[:-1] for episode in recent]
        weights = np.linalg.lstsq(np.concatenate(known), rewards, None)[0]
        residuals = [e.rewards[:-1] - each @ weights for e, each in zip(recent, known, strict=True)]
        error = np.concatenate(residuals).var() / rewards.var() if rewards.var() else 1.0
        if error < MIN_VARIANCE_SHARE or len(chosen) == _MAX_EVENTS:
            break
        options = (
            _best_term(recent, path, palette, residuals) for path, palette in palettes.items()
        )
        gain, term = max(options, key=lambda option: option[0])
        if gain <= MIN_VARIANCE_SHARE * len(rewards) * rewards.var():
            break
        chosen.append(term)
    late = np.array([episode.rewards[-1] - columns(episode)[-1] @ weights for episode in episodes])
    late[late**2 < EXACT * rewards.var()] = 0  # or a model would go on to explain the rounding
    # An event that shows one step late is never observed for the last step.
    unseen = 1.0 if any(term.delay for term in chosen) else max(error, EXACT)
    return OnTime(error, late, unseen * rewards.var())


class _Term(NamedTuple):
    path: Path
    key: int
    once: bool
    delay: int  # a score on the screen may be a step behind

    def values(self, tallies: Mapping[Path, EventCounts]) -> np.ndarray:
        counts = np.append(tallies[self.path].series(self.key), [0] * self.delay)[self.delay :]
        return np.sign(counts) if self.once else counts


def _best_term(
    episodes: Episodes, path: Path, palette: Palette, targets: Sequence[np.ndarray]
) -> tuple[float, _Term]:
    """The largest fall in the squared error of `targets`, (T - 1,) each, and its term."""
    tallies = [EventCounts.of(episode.frames[path], palette) for episode in episodes]
    keys, columns = np.unique(np.concatenate([c.keys for c in tallies]), return_inverse=True)

    def total(entries: Sequence[np.ndarray]) -> np.ndarray:
        sums = [np.add.reduceat(e, c.edges[:-1]) for e, c in zip(entries, tallies, strict=True)]
        return np.bincount(columns, np.concatenate(sums))

    best = 0.0, _Term(path, 0, False, 0)
    for once in (False, True) if len(keys) else ():
        counts = [(np.sign(c.counts) if once else c.counts).astype(np.float32) for c in tallies]
        spread = total([n * n for n in counts]) - total(counts) ** 2 / sum(map(len, episodes))
        for delay in (0, 1):
            shifted = [np.pad(each, (delay, 1 - delay)).astype(np.float32) for each in targets]
            products = [n * r[c.times] for n, r, c in zip(counts, shifted, tallies, strict=True)]
            gains = total(products) ** 2 / np.maximum(spread, 1) / (_DELAY_PENALTY if delay else 1)
            if gains.max() > best[0]:
                best = gains.max(), _Term(path, keys[gains.argmax()], once, delay)
    return best


def as_segment_sums(model: ReturnModel, segments: Episodes) -> Episodes | None:
    """Episodes to explain, if each reward is for what happened since the one before.

    A screen that shows the size of a reward as it is paid explains it best, and moves nothing.
    So if `model` can also predict that size 8 steps earlier, the segments are cut short by those.
    Otherwise it must predict their rewards with half the error of their last steps alone.
    """
    from_the_end = _error(model, segments.replaced(map(_last_step, segments)))
    paid = [segment for segment in segments if segment.total_reward and len(segment) > _CUT_STEPS]
    if from_the_end < _LAST_STEP_ERROR and len(paid) > len(segments) / 2:
        early = segments.replaced(map(_cut_short, paid))
        if _error(model, early) < SEGMENT_ERROR_RATIO:
            return early
    return (
        segments
        if _error(model, segments) + MIN_VARIANCE_SHARE < SEGMENT_ERROR_RATIO * min(from_the_end, 1)
        else None
    )


def _cut_short(segment: Episode) -> Episode:
    return segment.between(0, len(segment) - _CUT_STEPS).with_rewards(segment.rewards[_CUT_STEPS:])


def _last_step(segment: Episode) -> Episode:
    return segment.between(len(segment) - 1, len(segment))


def _error(model: ReturnModel, episodes: Episodes) -> float:
    episodes, result = episodes[-_MAX_SEGMENTS:], OutOfFold()
    if np.count_nonzero(episodes.returns != np.median(episodes.returns)) < _MIN_OFF_MEDIAN:
        return 1.0
    result.add_fold(model, next(folds(episodes)))
    return result.error
