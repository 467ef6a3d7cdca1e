"""What can become true on a step: a feature is in a range, or all of them jump a certain way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rudder_gym.encoding.features import Encoder

_MAX_DISCRETE_VALUES = 32
"""A feature with more distinct values than this is continuous."""
_THRESHOLDS = 8
"""A continuous feature is tested against this many evenly spaced thresholds."""
_TOLERANCE = 1e-4
"""Ranges are widened by this, in encoded units, to absorb rounding."""
_MIN_TICKS = 3
"""A feature is a clock if it is the same in every run, and changes at least this many times."""
_MIN_AUTOCORRELATION = 0.5
"""A continuous feature with a lower lag-1 autocorrelation is ignored as noise."""
_MIN_EMBEDDING_WIDTH = 8
"""This many continuous features that jump together are taken for an embedding of a state."""
_MIN_JUMP_COSINE = 0.9
"""Two jumps of an embedding are of one kind if their cosine similarity is at least this."""
_MAX_JUMPS = 256
"""The most kinds of jump."""


@dataclass(frozen=True, eq=False)
class Conditions:
    """K conditions, each that one column lies from `lows` to `highs`.

    The columns are the D features, and then the cosine of their change with each of `jumps`.

    Attributes:
        columns: (K,) which column each tests.
        lows: (K,).
        highs: (K,).
        jumps: (J, D) unit vectors.
    """

    columns: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    jumps: np.ndarray

    def __len__(self) -> int:
        return len(self.columns)

    def __call__(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """(B, K) which hold after steps from the observations `before` to those `after`, (B, D)."""
        if len(self.jumps):
            after = np.hstack([after, _directions(after - before, self.jumps) @ self.jumps.T])
        values = after[:, self.columns]
        return (values >= self.lows) & (values <= self.highs)

    def along(self, run: np.ndarray) -> np.ndarray:
        """(T+1, K) which hold at each of a run's observations, (T+1, D)."""
        return self(np.concatenate([run[:1], run[:-1]]), run)

    def subset(self, wanted: np.ndarray) -> Conditions:
        """The conditions at the indices or booleans `wanted`."""
        return Conditions(self.columns[wanted], self.lows[wanted], self.highs[wanted], self.jumps)

    @classmethod
    def joined(cls, parts: Sequence[Conditions]) -> Conditions:
        """The conditions of all `parts`, which have the same jumps."""
        arrays = zip(*((part.columns, part.lows, part.highs) for part in parts), strict=True)
        columns, lows, highs = map(np.concatenate, arrays)
        return cls(columns, lows, highs, parts[0].jumps)

    def names(self, encoder: Encoder) -> list[str]:
        """Each condition, in the observation's own names and units."""
        return [
            _name(encoder, *each) for each in zip(self.columns, self.lows, self.highs, strict=True)
        ]


def proposals(
    successes: Sequence[np.ndarray], failures: Sequence[np.ndarray], encoder: Encoder
) -> Iterator[Conditions]:
    """The candidate conditions for runs of observations (T+1, D), a few at a time."""
    seen = np.concatenate(successes)
    changes = np.concatenate([np.diff(run, axis=0) for run in successes])
    values = [np.unique(column) for column in seen.T]
    is_continuous = np.array([len(each) > _MAX_DISCRETE_VALUES for each in values])
    is_usable = ~_clocks([*successes, *failures])
    is_embedding = _embedding(changes, is_continuous & is_usable)
    is_noise = is_continuous & (
        np.mean(changes**2, axis=0) > 2 * (1 - _MIN_AUTOCORRELATION) * seen.var(axis=0)
    )
    jumps = _kinds_of_jump(changes * is_embedding)
    near = np.full(len(jumps), _MIN_JUMP_COSINE)
    yield Conditions(seen.shape[1] + np.arange(len(jumps)), near, near + np.inf, jumps)
    for column in np.flatnonzero(is_usable & ~is_embedding & ~is_noise).tolist():
        lows, highs = _ranges(values[column], _is_category(encoder, column))
        yield Conditions(np.full(len(lows), column), lows - _TOLERANCE, highs + _TOLERANCE, jumps)


def _ranges(values: np.ndarray, is_category: bool) -> tuple[np.ndarray, np.ndarray]:
    """At least, at most and exactly each of a feature's sorted `values`."""
    if len(values) > _MAX_DISCRETE_VALUES:
        rising = falling = np.linspace(values[0], values[-1], _THRESHOLDS + 2)[1:-1]
        exact = values[:0]
    else:  # to leave a category says nothing of where to
        rising, falling, exact = values[1:], values[: 0 if is_category else -1], values[1:-1]
    lows = np.concatenate([rising, falling - np.inf, exact])
    return lows.astype(float), np.concatenate([rising + np.inf, falling, exact]).astype(float)


def _clocks(runs: Sequence[np.ndarray]) -> np.ndarray:
    """(D,) which features keep changing on a schedule, whatever the player does."""
    shortest = min(map(len, runs))
    first = runs[0][:shortest]
    is_scheduled = np.all([(run[:shortest] == first).all(axis=0) for run in runs], axis=0)
    ticks = np.count_nonzero(np.diff(first, axis=0), axis=0)
    # If the runs are identical, only a feature that changes on every step counts as a clock.
    min_ticks = shortest - 1 if is_scheduled.all() else min(_MIN_TICKS, shortest - 1)
    return is_scheduled & (ticks >= max(min_ticks, 2))


def _embedding(changes: np.ndarray, is_continuous: np.ndarray) -> np.ndarray:
    """(D,) which features are mostly constant and then jump together, as an embedding does."""
    is_moved = changes != 0
    is_embedding = is_continuous & (is_moved.mean(axis=0) < 0.5)
    moved = is_moved[:, is_embedding]
    moves_together = (
        is_embedding.sum() >= _MIN_EMBEDDING_WIDTH and moved[moved.any(axis=1)].mean() > 0.5
    )
    return is_embedding & moves_together


def _kinds_of_jump(changes: np.ndarray) -> np.ndarray:
    """(J, D) the directions of `changes`, each unlike those before it."""
    left = _directions(changes[changes.any(axis=1)], changes)
    kinds: list[np.ndarray] = []
    while len(left) and len(kinds) < _MAX_JUMPS:
        kinds.append(left[0])
        left = left[left @ left[0] < _MIN_JUMP_COSINE]
    return np.reshape(kinds, (len(kinds), changes.shape[1]))


def _directions(changes: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`changes` at unit length, in the features that any of `like` has."""
    changes = changes * like.any(axis=0)
    return changes / np.maximum(np.linalg.norm(changes, axis=1, keepdims=True), 1e-30)


def _is_category(encoder: Encoder, column: int) -> bool:
    return bool(encoder.is_category[column])


def _name(encoder: Encoder, column: int, low: float, high: float) -> str:
    if column >= encoder.width:
        return f"the observation makes a jump of kind {column - encoder.width + 1}"
    name = encoder.names[column]
    if _is_category(encoder, column):
        return name[1:-1].replace("=", " = ")
    relation = ">=" if high == np.inf else "<=" if low == -np.inf else "="
    level = high - _TOLERANCE if low == -np.inf else low + _TOLERANCE
    # Rounded against the feature's range, so that float32 noise does not show.
    value = level / encoder.factor[column] + encoder.offset[column]
    return f"{name} {relation} {round(value, 4 + int(np.log10(encoder.factor[column]))) + 0:g}"
