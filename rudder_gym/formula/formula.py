"""A weighted sum of terms, and the predictor that pays it step by step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rudder_gym.core.predictor import Predictor
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.formula import terms as tables
from rudder_gym.formula.step_features import StepFeatures


@dataclass(frozen=True, eq=False)
class Formula:
    """A weighted sum of `terms` (M, 5), with `weights` (M,)."""

    features: StepFeatures
    terms: np.ndarray
    weights: np.ndarray

    def values(self, rows: np.ndarray) -> np.ndarray:
        """What each weighted term pays on steps with the features `rows`: (N, K) -> (N, M)."""
        return self._step_values(rows) * self.weights

    @cached_property
    def _step_values(self) -> tables.StepValues:
        return tables.StepValues(self.terms, self.features)

    @cached_property
    def compact(self) -> Formula:
        """The same formula without the feature groups that it does not use, which is faster."""
        return Formula(*tables.narrowed(self.terms, self.features), self.weights)

    def earned(self, steps: StepBatch, times: np.ndarray) -> np.ndarray:
        """What each weighted term pays on `steps` at `times` (N,): (N, M)."""
        return self.compact.values(self.compact.features.of(steps, times))

    def lines(self) -> list[str]:
        """Each weighted term as text."""
        return [
            f"{weight:+12.4g} * {tables.name(term, self.features)}".removesuffix(" * 1")
            for term, weight in zip(self.terms, self.weights, strict=True)
        ]

    def to_state(self) -> dict[str, Any]:
        """The formula as plain values and arrays."""
        return {"features": self.features.to_state(), "terms": self.terms, "weights": self.weights}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Formula:
        """The inverse of `to_state`."""
        return cls(StepFeatures.from_state(state["features"]), state["terms"], state["weights"])


@dataclass(frozen=True, eq=False)
class SparsePredictor(Predictor):
    """Predicts the running sum of a formula."""

    formula: Formula

    def start(self) -> np.ndarray:
        return np.append(0.0, self.formula.compact.features.start())

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        histories, rows = self.formula.compact.features.advance(states[:, 1:], steps)
        totals = states[:, 0] + self.formula.compact.values(rows).sum(axis=1)
        return np.concatenate([totals[:, None], histories], axis=1), totals

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return np.cumsum(self.formula.earned(episode.steps(), np.arange(len(episode))).sum(axis=1))

    def describe(self, encoders: Encoders) -> list[str]:
        return ["Each step earns", *self.formula.lines()]

    def to_state(self) -> dict[str, Any]:
        return self.formula.to_state()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> SparsePredictor:
        return cls(Formula.from_state(state))
