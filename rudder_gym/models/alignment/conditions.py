"""What can become true on a step: a feature is in a range, or all of them jump a certain way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rudder_gym.encoding.features import Encoder

_FEW_VALUES, _LEVELS = 32, 8
"""A feature with more values than the first is cut at as many levels as the second."""
_ROUNDING = 1e-4
_LEAST_TICKS = 3
_SMOOTH = 0.5
"""A feature of many values whose autocorrelation is lower than this is taken for noise."""
_ENTANGLED, _SAME_JUMP, _MOST_JUMPS = 8, 0.9, 256
"""The fewest features in a code, the cosine between jumps of one kind, and the most kinds."""


@dataclass(frozen=True, eq=False)
class Conditions:
    """K conditions, each that one reading lies from `lows` to `highs`.

    The readings are the D features, and then the cosine of their change with each of `jumps`.

    Attributes:
        columns: (K,) which reading.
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
        readings = after[:, self.columns]
        return (readings >= self.lows) & (readings <= self.highs)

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
    """The conditions worth testing on runs of observations (T+1, D), a few at a time."""
    seen = np.concatenate(successes)
    changes = np.concatenate([np.diff(run, axis=0) for run in successes])
    values = [np.unique(column) for column in seen.T]
    is_graded = np.array([len(each) > _FEW_VALUES for each in values])
    is_usable = ~_clocks([*successes, *failures])
    is_code = _code(changes, is_graded & is_usable)
    is_noise = is_graded & (np.mean(changes**2, axis=0) > 2 * (1 - _SMOOTH) * seen.var(axis=0))
    jumps = _kinds_of_jump(changes * is_code)
    near = np.full(len(jumps), _SAME_JUMP)
    yield Conditions(seen.shape[1] + np.arange(len(jumps)), near, near + np.inf, jumps)
    for column in np.flatnonzero(is_usable & ~is_code & ~is_noise).tolist():
        lows, highs = _ranges(values[column], _is_category(encoder, column))
        yield Conditions(np.full(len(lows), column), lows - _ROUNDING, highs + _ROUNDING, jumps)


def _ranges(values: np.ndarray, is_category: bool) -> tuple[np.ndarray, np.ndarray]:
    """At least, at most and exactly each of a feature's sorted `values`."""
    if len(values) > _FEW_VALUES:
        rising = falling = np.linspace(values[0], values[-1], _LEVELS + 2)[1:-1]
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
    # Runs that are all alike show no more than that a clock never rests.
    least = shortest - 1 if is_scheduled.all() else min(_LEAST_TICKS, shortest - 1)
    return is_scheduled & (ticks >= max(least, 2))


def _code(changes: np.ndarray, is_graded: np.ndarray) -> np.ndarray:
    """(D,) which features mostly rest and then all jump at once, as a code of a state does."""
    is_moved = changes != 0
    is_code = is_graded & (is_moved.mean(axis=0) < 0.5)
    moved = is_moved[:, is_code]
    is_one = is_code.sum() >= _ENTANGLED and moved[moved.any(axis=1)].mean() > 0.5
    return is_code & is_one


def _kinds_of_jump(changes: np.ndarray) -> np.ndarray:
    """(J, D) the directions of `changes`, each unlike those before it."""
    left = _directions(changes[changes.any(axis=1)], changes)
    kinds: list[np.ndarray] = []
    while len(left) and len(kinds) < _MOST_JUMPS:
        kinds.append(left[0])
        left = left[left @ left[0] < _SAME_JUMP]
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
    level = high - _ROUNDING if low == -np.inf else low + _ROUNDING
    # Rounded against the feature's range, so that float32 noise does not show.
    value = level / encoder.factor[column] + encoder.offset[column]
    return f"{name} {relation} {round(value, 4 + int(np.log10(encoder.factor[column]))) + 0:g}"
