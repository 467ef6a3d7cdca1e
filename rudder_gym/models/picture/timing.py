"""What events tell of when rewards are paid. Pooled pictures would miss most of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rudder_gym.episodes import Episode, Episodes, all_equal
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.fallbacks import latest
from rudder_gym.models.picture.census import Census
from rudder_gym.models.picture.palette import Palette, Survey
from rudder_gym.models.validation import OutOfFold, folds

_STEPS = 8000
_LEAST_PIECES, _MOST_PIECES = 16, 256
_ADVANTAGE, _MARGIN = 0.5, 0.01
"""Sums must leave less than this part of what single steps leave, less this share of variance."""


def on_time_error(episodes: Episodes) -> float:
    """The share of the early rewards' variance that the best single event leaves unexplained."""
    errors = [1.0]
    for path in episodes[0].frames:
        frames = [episode.frames[path] for episode in episodes]
        palette = Palette.of([Survey.of(each) for each in frames])
        recent = latest(episodes, _STEPS)
        censuses = [Census.of(episode.frames[path], palette) for episode in recent]
        errors.append(_least_error(censuses, recent))
    return min(errors)


def _least_error(censuses: Sequence[Census], episodes: Episodes) -> float:
    rewards = [np.append(episode.rewards[:-1], 0) for episode in episodes]
    every = np.concatenate(rewards)
    if all_equal(every):
        return 1.0
    columns = np.unique(np.concatenate([c.keys for c in censuses]), return_inverse=True)[1]
    best = 0.0
    for form in (np.sign, np.positive):
        counts = [form(census.counts).astype(np.float64) for census in censuses]

        def total(entries: Sequence[np.ndarray]) -> np.ndarray:
            sums = [
                np.add.reduceat(e, c.edges[:-1]) for e, c in zip(entries, censuses, strict=True)
            ]
            return np.bincount(columns, np.concatenate(sums))

        spread = total([n * n for n in counts]) - total(counts) ** 2 / len(every)
        for delay in (0, 1):  # a score on the screen may be a step behind
            centred = [np.roll(each, delay) - every.mean() for each in rewards]
            products = [n * r[c.times] for n, r, c in zip(counts, centred, censuses, strict=True)]
            best = max(best, (total(products) ** 2 / np.maximum(spread, 1e-9)).max(initial=0))
    return 1 - best / (len(every) * every.var())


def are_sums(model: ReturnModel, pieces: Episodes) -> bool:
    """Whether `model` tells the rewards of `pieces` far better than from their last steps alone."""
    pieces = pieces[-_MOST_PIECES:]
    if len(pieces) < _LEAST_PIECES or all_equal(pieces.returns):
        return False
    whole = _error(model, pieces) + _MARGIN
    last_steps = pieces.replaced(map(_last_step, pieces))
    return whole < _ADVANTAGE and whole < _ADVANTAGE * _error(model, last_steps)


def _last_step(piece: Episode) -> Episode:
    return piece.between(len(piece) - 1, len(piece))


def _error(model: ReturnModel, episodes: Episodes) -> float:
    result = OutOfFold()
    result.add_fold(model, next(folds(episodes)))
    return result.error
