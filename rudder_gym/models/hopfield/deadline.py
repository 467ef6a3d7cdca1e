"""A time limit that ends episodes wherever they are, and what an episode is paid if it strikes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.models.hopfield.search import WELL_EXPLAINED


@dataclass(frozen=True, eq=False)
class Deadline:
    """Episodes end within `steps` steps, with a last reward that their statistics decide.

    Attributes:
        steps: The limit.
        weights: (P + 1,) the last reward, as a linear function of the pattern, and a constant.
        bounds: (2,) the lowest and the highest last reward.
    """

    steps: int
    weights: np.ndarray
    bounds: np.ndarray

    @classmethod
    def find(
        cls, episodes: Sequence[EncodedEpisode], finals: np.ndarray, is_found: np.ndarray
    ) -> Deadline | None:
        """The deadline, if several episodes met one and the final patterns (E, P) tell the pay."""
        lengths = np.array([len(episode) for episode in episodes])
        paid = np.array([episode.rewards[-1] for episode in episodes])
        known = np.column_stack([finals * is_found, np.ones(len(finals))])
        weights = np.linalg.lstsq(known, paid, rcond=1e-6)[0]
        is_explained = np.var(paid - known @ weights) < WELL_EXPLAINED * paid.var()
        if not is_explained or np.count_nonzero(lengths == lengths.max()) < 2:
            return None
        return cls(int(lengths.max()), weights, np.array([paid.min(), paid.max()]))

    def secured(self, patterns: np.ndarray) -> np.ndarray:
        """What would be paid if time ran out at each of `patterns` (N, P)."""
        return np.clip(patterns @ self.weights[:-1] + self.weights[-1], *self.bounds)

    def apply(self, values: np.ndarray, patterns: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Let `values` (N,) sink to what is secured, as the steps `taken` (N,) near the limit."""
        left = np.where(taken < self.steps, 1 - taken / self.steps, 1)  # past it, there is none
        secured = self.secured(patterns)
        return secured + np.sqrt(left) * (values - secured)
