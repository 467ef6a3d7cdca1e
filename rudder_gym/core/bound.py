"""A limit on credit, against predictions far outside the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rudder_gym.data.episodes import Episode
from rudder_gym.encoding.encoded import EncodedEpisode

HEADROOM = 3.0
"""Credit may reach this many times the largest return seen, since agents improve between fits."""


class Bound(NamedTuple):
    """Clips predictions after t steps to `±limit * max(1, t / longest)`."""

    limit: float
    longest: int

    @classmethod
    def of(cls, episodes: Sequence[Episode | EncodedEpisode]) -> Bound:
        """The bound that `episodes` set."""
        largest = max(np.abs(np.cumsum(episode.rewards[::-1])).max() for episode in episodes)
        return cls(HEADROOM * float(largest), max(map(len, episodes)))

    def __call__(self, predictions: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Clip `predictions` (N,), made after `taken` (N,) steps."""
        limit = self.limit * np.maximum(taken / self.longest, 1)
        return np.minimum(np.maximum(predictions, -limit), limit)
