"""A one-step dynamics model, for trackers that are not given the next observation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode

_SAMPLED_NUMBERS = 2**17
"""Fit on the latest episodes that hold about this many input values."""
_MAX_INPUTS = 256
"""With more features than this no model is fitted, and trackers repeat the observation."""


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A table of mean next observations for repeated inputs, and linear regression for others.

    Attributes:
        weights: (D + A + 1, D) from [observation, action, 1] to the observation's change.
        causes: (M, D + A) observations and actions that were seen more than once.
        outcomes: (M, D) their mean next observations.
    """

    weights: np.ndarray
    causes: np.ndarray
    outcomes: np.ndarray

    @classmethod
    def fit(cls, episodes: Sequence[EncodedEpisode]) -> Dynamics | None:
        """Fit on the latest of `episodes`, if they are narrow enough."""
        width = episodes[0].observations.shape[1]
        inputs = width + episodes[0].actions.shape[1]
        if inputs > _MAX_INPUTS:
            return None
        steps = np.cumsum([len(episode) for episode in episodes[::-1]])
        latest = episodes[-1 - np.searchsorted(steps[:-1], _SAMPLED_NUMBERS // inputs) :]
        causes = np.concatenate([np.hstack([e.observations[:-1], e.actions]) for e in latest])
        outcomes = np.concatenate([e.observations[1:] for e in latest]).astype(np.float64)
        known = np.column_stack([causes, np.ones(len(causes))])
        gram = known.T @ known + 1e-6 * np.eye(inputs + 1)  # one-hot columns are collinear
        weights = np.linalg.solve(gram, known.T @ (outcomes - causes[:, :width]))
        causes = np.ascontiguousarray(causes)
        _, first, group, counts = np.unique(
            causes.view(f"V{causes[0].nbytes}").ravel(), True, True, True
        )
        totals = np.zeros((len(first), width))
        np.add.at(totals, group, outcomes)
        repeated = counts > 1
        return cls(weights, causes[first[repeated]], (totals / counts[:, None])[repeated])

    def __call__(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(B, D) and (B, A) -> (B, D)."""
        causes = np.hstack([observations, actions])
        guesses = observations + causes @ self.weights[:-1] + self.weights[-1]
        return np.array(
            [self._seen.get(c.tobytes(), g) for c, g in zip(causes, guesses, strict=True)],
            np.float32,
        )

    @cached_property
    def _seen(self) -> dict[bytes, np.ndarray]:
        return {c.tobytes(): o for c, o in zip(self.causes, self.outcomes, strict=True)}

    def to_state(self) -> dict[str, np.ndarray]:
        """The constructor's arguments."""
        return {"weights": self.weights, "causes": self.causes, "outcomes": self.outcomes}
