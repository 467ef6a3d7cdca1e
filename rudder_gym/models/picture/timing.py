"""What events tell of when rewards are paid. Pooled pictures would miss most of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rudder_gym.episodes import Episode, Episodes
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.fallbacks import latest
from rudder_gym.models.picture.census import Census
from rudder_gym.models.picture.palette import Palette, Survey
from rudder_gym.models.sparse.selection import EXACT
from rudder_gym.models.validation import OutOfFold, folds
from rudder_gym.trees import Path

_STEPS, _MOST_EVENTS = 8000, 3
_LEAST_UNUSUAL, _MOST_PIECES = 12, 256
_CLEARLY = 1.5
"""An event of the step after a reward must explain this many times as much as one of its own."""
_AHEAD = 8  # steps
_SHOWN = 0.8
"""Under this error, the last steps of pieces show something of their rewards."""
_ADVANTAGE, _MARGIN = 0.5, 0.01
"""Sums must leave less than this part of what single steps leave, less this share of variance."""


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
    """Regress each reward but the last on the few events that tell most of it."""
    recent = latest(episodes, _STEPS)
    palettes = {
        path: Palette.of([Survey.of(episode.frames[path]) for episode in episodes])
        for path in episodes[0].frames
    }
    chosen: list[_Term] = []

    def columns(episode: Episode) -> np.ndarray:
        censuses = {path: Census.of(episode.frames[path], p) for path, p in palettes.items()}
        return np.column_stack([np.ones(len(episode)), *(t.values(censuses) for t in chosen)])

    rewards = np.concatenate([episode.rewards[:-1] for episode in recent])
    for _ in range(_MOST_EVENTS + 1):
        known = [columns(episode)[:-1] for episode in recent]
        weights = np.linalg.lstsq(np.concatenate(known), rewards, None)[0]
        left = [e.rewards[:-1] - each @ weights for e, each in zip(recent, known, strict=True)]
        error = np.concatenate(left).var() / rewards.var() if rewards.var() else 1.0
        if error < _MARGIN or len(chosen) == _MOST_EVENTS:
            break
        options = (_best_term(recent, path, palette, left) for path, palette in palettes.items())
        gain, term = max(options, key=lambda option: option[0])
        if gain <= _MARGIN * len(rewards) * rewards.var():
            break
        chosen.append(term)
    late = np.array([episode.rewards[-1] - columns(episode)[-1] @ weights for episode in episodes])
    late[late**2 < EXACT * rewards.var()] = 0  # or a model would go on to explain the rounding
    # What shows a step behind is never seen of the last step.
    unseen = 1.0 if any(term.delay for term in chosen) else max(error, EXACT)
    return OnTime(error, late, unseen * rewards.var())


class _Term(NamedTuple):
    path: Path
    key: int
    once: bool
    delay: int  # a score on the screen may be a step behind

    def values(self, censuses: Mapping[Path, Census]) -> np.ndarray:
        counts = np.append(censuses[self.path].series(self.key), [0] * self.delay)[self.delay :]
        return np.sign(counts) if self.once else counts


def _best_term(
    episodes: Episodes, path: Path, palette: Palette, targets: Sequence[np.ndarray]
) -> tuple[float, _Term]:
    """The term that explains most of the squares of `targets`, (T - 1,) each, and how much."""
    censuses = [Census.of(episode.frames[path], palette) for episode in episodes]
    keys, columns = np.unique(np.concatenate([c.keys for c in censuses]), return_inverse=True)

    def total(entries: Sequence[np.ndarray]) -> np.ndarray:
        sums = [np.add.reduceat(e, c.edges[:-1]) for e, c in zip(entries, censuses, strict=True)]
        return np.bincount(columns, np.concatenate(sums))

    best = 0.0, _Term(path, 0, False, 0)
    for once in (False, True) if len(keys) else ():
        counts = [(np.sign(c.counts) if once else c.counts).astype(np.float32) for c in censuses]
        spread = total([n * n for n in counts]) - total(counts) ** 2 / sum(map(len, episodes))
        for delay in (0, 1):
            shifted = [np.pad(each, (delay, 1 - delay)).astype(np.float32) for each in targets]
            products = [n * r[c.times] for n, r, c in zip(counts, shifted, censuses, strict=True)]
            gains = total(products) ** 2 / np.maximum(spread, 1) / (_CLEARLY if delay else 1)
            if gains.max() > best[0]:
                best = gains.max(), _Term(path, keys[gains.argmax()], once, delay)
    return best


def as_lumps(model: ReturnModel, pieces: Episodes) -> Episodes | None:
    """Episodes to explain, if each reward is for what happened since the one before.

    A screen that shows the size of a reward as it is paid explains it best, and moves nothing.
    So if `model` can also tell that size well before, the ends of the `pieces` are cut off.
    Otherwise it must tell their rewards far better than from their last steps alone.
    """
    from_the_end = _error(model, pieces.replaced(map(_last_step, pieces)))
    paid = [piece for piece in pieces if piece.total_reward and len(piece) > _AHEAD]
    if from_the_end < _SHOWN and len(paid) > len(pieces) / 2:
        early = pieces.replaced(map(_cut_short, paid))
        if _error(model, early) < _ADVANTAGE:
            return early
    return pieces if _error(model, pieces) + _MARGIN < _ADVANTAGE * min(from_the_end, 1) else None


def _cut_short(piece: Episode) -> Episode:
    return piece.between(0, len(piece) - _AHEAD).with_rewards(piece.rewards[_AHEAD:])


def _last_step(piece: Episode) -> Episode:
    return piece.between(len(piece) - 1, len(piece))


def _error(model: ReturnModel, episodes: Episodes) -> float:
    episodes, result = episodes[-_MOST_PIECES:], OutOfFold()
    if np.count_nonzero(episodes.returns != np.median(episodes.returns)) < _LEAST_UNUSUAL:
        return 1.0
    result.add_fold(model, next(folds(episodes)))
    return result.error
