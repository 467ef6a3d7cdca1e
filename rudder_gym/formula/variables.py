"""Encoded observations and actions, back in the env's own units and under its own names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rudder_gym.encoding.features import Encoder

MAX_VARIABLES = 128
"""Keep at most this many columns, and as many category numbers: terms grow with their square."""
_MIN_WIDTH_TO_INDEX = 64
"""From this many encoded columns on, indexing is faster than a matrix product."""
_MAX_OFFSET = 4.0
"""A variable is centred if |offset| > 4 * spread, or its products would be nearly collinear."""
_STORED_AS = {"continuous": "graded"}
"""The fields that have another key in files."""


class Indicator(NamedTuple):
    """1 where the variable with this index exceeds `level`, and 0 elsewhere."""

    variable: int
    level: float
    name: str


@dataclass(frozen=True, eq=False)
class Variables:
    """R features in env units: affine functions of an encoded vector (D,), then C indicators.

    A reward usually has a shorter formula in these than in the scaled columns.

    Attributes:
        weights: (D, R - C).
        shift: (R - C,).
        names: One for each variable.
        signed: (R,) whether it takes both signs.
        continuous: (R,) whether it takes more than two values.
        thresholds: (C, 2) for each indicator, the index of the variable it tests and the level.
    """

    weights: np.ndarray
    shift: np.ndarray
    names: list[str]
    signed: np.ndarray
    continuous: np.ndarray
    thresholds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    @classmethod
    def fit(
        cls, encoder: Encoder, encoded: Sequence[np.ndarray], relevance: np.ndarray | None
    ) -> Variables:
        """A variable for each column, and one for the integer value of each categorical entry.

        Args:
            encoder: What made `encoded`.
            encoded: An (N, D) array for each episode.
            relevance: (D,) decides which columns are kept, if there are too many.
        """
        order = np.arange(encoder.width) if relevance is None else np.argsort(-relevance)
        kept = np.sort(order[:MAX_VARIABLES])
        spread = 1 / np.where(encoder.factor, encoder.factor, np.inf)[kept]
        shift, names = encoder.offset[kept].copy(), [encoder.names[column] for column in kept]
        for row in np.flatnonzero(np.abs(shift) > _MAX_OFFSET * spread):
            names[row], shift[row] = f"({names[row]} {-shift[row]:+.6g})", 0
        weights = np.zeros((encoder.width, len(kept)))
        weights[kept, np.arange(len(kept))] = spread
        numbers = dict(list(encoder.category_numbers().items())[:MAX_VARIABLES])
        weights = np.column_stack([weights, *numbers.values()])
        shift = np.append(shift, np.zeros(len(numbers)))
        sample = np.concatenate([each[:: 1 + len(each) // 32] for each in encoded[-64:]])
        values = sample @ weights + shift
        low, high = values.min(axis=0), values.max(axis=0)
        continuous = ((values > low) & (values < high)).any(axis=0)
        signed = continuous & (np.minimum(-low, high) > 1e-3 * (high - low))
        return cls(weights, shift, [*names, *numbers], signed, continuous)

    def uncentred(self, variable: int, encoder: Encoder) -> tuple[str, float]:
        """A variable's name before it was centred, and the constant that was subtracted."""
        column, *others = np.flatnonzero(self.weights[:, variable])
        if others:
            return self.names[variable], 0.0
        return encoder.names[column], float(encoder.offset[column] - self.shift[variable])

    def with_thresholds(self, found: Sequence[Indicator]) -> Variables:
        """These variables, followed by the indicators `found`."""
        neither = np.zeros(len(found), bool)
        return replace(
            self,
            names=[*self.names, *(each.name for each in found)],
            signed=np.append(self.signed, neither),
            continuous=np.append(self.continuous, neither),
            thresholds=np.array([(each.variable, each.level) for each in found]),
        )

    def __call__(self, encoded: np.ndarray) -> np.ndarray:
        """(N, D) -> (N, R)."""
        if self._only_columns is None:
            linear = encoded @ self.weights + self.shift
        else:
            linear = encoded[:, self._only_columns[0]] * self._only_columns[1] + self.shift
        if not len(self.thresholds):
            return linear
        variables, levels = self.thresholds.T
        return np.hstack([linear, linear[:, variables.astype(int)] > levels])

    def to_state(self) -> dict[str, Any]:
        """The variables as plain values and arrays."""
        return {_STORED_AS.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Variables:
        """The inverse of `to_state`."""
        fields = {key: name for name, key in _STORED_AS.items()}
        return cls(**{fields.get(key, key): value for key, value in state.items()})

    @cached_property
    def _only_columns(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each variable's one column and weight, if indexing can replace the matrix product."""
        is_narrow = len(self.weights) < _MIN_WIDTH_TO_INDEX
        if is_narrow or np.count_nonzero(self.weights, axis=0).max() > 1:
            return None
        return np.abs(self.weights).argmax(axis=0), self.weights.sum(axis=0)
