"""Encoded observations and actions, back in the env's own units and under its own names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rudder_gym.encoding.features import Encoder

MOST_READINGS, _WIDE = 128, 64
_FAR_FROM_ZERO = 4.0
"""A reading this many of its own ranges away from 0 is centred, or all its products look alike."""


class Threshold(NamedTuple):
    """Is 1 where the reading at this index exceeds `level`."""

    reading: int
    level: float
    name: str


@dataclass(frozen=True, eq=False)
class Readings:
    """R numbers that are linear in an encoded vector, or thresholds. Formulas are short in these.

    Attributes:
        weights: (D, R - C).
        shift: (R - C,).
        names: One for each reading.
        signed: (R,) whether it takes both signs.
        graded: (R,) whether it takes more than two values.
        thresholds: (C, 2) for each of the last C readings, a linear one's index and a level.
    """

    weights: np.ndarray
    shift: np.ndarray
    names: list[str]
    signed: np.ndarray
    graded: np.ndarray
    thresholds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    @classmethod
    def fit(
        cls, encoder: Encoder, encoded: Sequence[np.ndarray], relevance: np.ndarray | None
    ) -> Readings:
        """A reading for each column, and one for the number of each category.

        Args:
            encoder: What made `encoded`.
            encoded: An (N, D) array for each episode.
            relevance: (D,) decides which columns are kept, if there are too many.
        """
        order = np.arange(encoder.width) if relevance is None else np.argsort(-relevance)
        kept = np.sort(order[:MOST_READINGS])
        spread = 1 / np.where(encoder.factor, encoder.factor, np.inf)[kept]
        shift, names = encoder.offset[kept].copy(), [encoder.names[column] for column in kept]
        for row in np.flatnonzero(np.abs(shift) > _FAR_FROM_ZERO * spread):
            names[row], shift[row] = f"({names[row]} {-shift[row]:+.6g})", 0
        weights = np.zeros((encoder.width, len(kept)))
        weights[kept, np.arange(len(kept))] = spread
        numbers = dict(list(encoder.category_numbers().items())[:MOST_READINGS])
        weights = np.column_stack([weights, *numbers.values()])
        shift = np.append(shift, np.zeros(len(numbers)))
        sample = np.concatenate([each[:: 1 + len(each) // 32] for each in encoded[-64:]])
        values = sample @ weights + shift
        low, high = values.min(axis=0), values.max(axis=0)
        graded = ((values > low) & (values < high)).any(axis=0)
        signed = graded & (np.minimum(-low, high) > 1e-3 * (high - low))
        return cls(weights, shift, [*names, *numbers], signed, graded)

    def uncentred(self, reading: int, encoder: Encoder) -> tuple[str, float]:
        """A reading's name before it was centred, and what was taken off it."""
        column, *others = np.flatnonzero(self.weights[:, reading])
        if others:
            return self.names[reading], 0.0
        return encoder.names[column], float(encoder.offset[column] - self.shift[reading])

    def with_thresholds(self, found: Sequence[Threshold]) -> Readings:
        """These linear readings, and one more for each of `found`."""
        neither = np.zeros(len(found), bool)
        return replace(
            self,
            names=[*self.names, *(each.name for each in found)],
            signed=np.append(self.signed, neither),
            graded=np.append(self.graded, neither),
            thresholds=np.array([(each.reading, each.level) for each in found]),
        )

    def __call__(self, encoded: np.ndarray) -> np.ndarray:
        """(N, D) -> (N, R)."""
        if self._only_columns is None:
            linear = encoded @ self.weights + self.shift
        else:
            linear = encoded[:, self._only_columns[0]] * self._only_columns[1] + self.shift
        if not len(self.thresholds):
            return linear
        readings, levels = self.thresholds.T
        return np.hstack([linear, linear[:, readings.astype(int)] > levels])

    @cached_property
    def _only_columns(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each reading's one column and weight, if a product of matrices would be wasteful."""
        if len(self.weights) < _WIDE or np.count_nonzero(self.weights, axis=0).max() > 1:
            return None
        return np.abs(self.weights).argmax(axis=0), self.weights.sum(axis=0)
