"""The public sparse model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rudder_gym.models.encoded import FeatureModel
from rudder_gym.models.predictor import EncodedEpisode, Encoders, Predictor, StepBatch
from rudder_gym.models.sparse import terms as tables
from rudder_gym.models.sparse.search import explain_returns
from rudder_gym.models.sparse.selection import EXACT
from rudder_gym.models.sparse.step_features import StepFeatures
from rudder_gym.models.sparse.thresholds import WORTH_A_THRESHOLD, find_thresholds

_MOST_EPISODES = 2048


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
    def lean(self) -> Formula:
        """The same formula, with features that hold little but what it uses."""
        return Formula(*tables.narrowed(self.terms, self.features), self.weights)

    def earned(self, steps: StepBatch, times: np.ndarray) -> np.ndarray:
        """What each weighted term pays on `steps` at `times` (N,): (N, M)."""
        return self.lean.values(self.lean.features.of(steps, times))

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

    reads_next_observation = True
    formula: Formula

    def start(self) -> np.ndarray:
        return np.append(0.0, self.formula.lean.features.start())

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        memories, rows = self.formula.lean.features.advance(states[:, 1:], steps)
        totals = states[:, 0] + self.formula.lean.values(rows).sum(axis=1)
        return np.concatenate([totals[:, None], memories], axis=1), totals

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return np.cumsum(self.formula.earned(episode.steps(), np.arange(len(episode))).sum(axis=1))

    def describe(self, encoders: Encoders) -> list[str]:
        return ["Each step earns", *self.formula.lines()]

    def to_state(self) -> dict[str, Any]:
        return self.formula.to_state()


class SparseModel(FeatureModel):
    """Fits the return as a short formula of each step, and pays it on that step.

    A term is a product of up to three features of the step, or a function of the final
    observation, which is paid as it changes. A feature may be a threshold that it finds.
    `describe()` prints the formula. Like every built-in model, it takes
    `keys`, `features`, `seed` and `device`.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> episodes = rg.collect(rg.DelayedReward(gym.make("CartPole-v1")), 32)
        >>> print(rg.SparseModel().fit(episodes).describe())
        SparseModel(fitted on 32 episodes, say 1.00)
        Each step earns
                  +1
    """

    name = "sparse"

    def _train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        if len(episodes) > _MOST_EPISODES:  # from the lowest return to the highest
            ranked = sorted(episodes, key=lambda episode: episode.total_reward)
            episodes = [
                ranked[i] for i in np.linspace(0, len(ranked) - 1, _MOST_EPISODES, dtype=int)
            ]
        features = StepFeatures.fit(episodes, encoders, history=True)
        terms, weights, unexplained = explain_returns(episodes, features)
        seen = encoders.observation
        if unexplained > EXACT and (found := find_thresholds(episodes, features, terms, seen)):
            extended = replace(features, observation=features.observation.with_thresholds(found))
            *jumping, left = explain_returns(episodes, extended)
            if left < WORTH_A_THRESHOLD * unexplained:
                features, (terms, weights) = extended, jumping
        return SparsePredictor(Formula(features, terms, weights))

    def _load_predictor(self, state: dict[str, Any]) -> Predictor:
        return SparsePredictor(Formula.from_state(state))
