"""A time limit on episodes, and a linear model of the reward that is paid at a time-out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.models.hopfield.search import MAX_UNEXPLAINED


@dataclass(frozen=True, eq=False)
class Deadline:
    """Episodes end within `steps` steps, with a last reward that is linear in the final pattern.

    Attributes:
        steps: The limit.
        weights: (P + 1,) the slopes of the last reward on the pattern, and then the intercept.
        bounds: (2,) the lowest and the highest last reward.
    """

    steps: int
    weights: np.ndarray
    bounds: np.ndarray

    @classmethod
    def find(
        cls, episodes: Sequence[EncodedEpisode], finals: np.ndarray, is_statistic: np.ndarray
    ) -> Deadline | None:
        """The deadline, or None.

        At least 2 episodes must have the greatest length, and the statistics in the final patterns
        (E, P) must explain over 95% of the last reward's variance.
        """
        lengths = np.array([len(episode) for episode in episodes])
        last_rewards = np.array([episode.rewards[-1] for episode in episodes])
        design = np.column_stack([finals * is_statistic, np.ones(len(finals))])
        weights = np.linalg.lstsq(design, last_rewards, rcond=1e-6)[0]
        is_explained = (
            np.var(last_rewards - design @ weights) < MAX_UNEXPLAINED * last_rewards.var()
        )
        if not is_explained or np.count_nonzero(lengths == lengths.max()) < 2:
            return None
        return cls(int(lengths.max()), weights, np.array([last_rewards.min(), last_rewards.max()]))

    def timeout_rewards(self, patterns: np.ndarray) -> np.ndarray:
        """What would be paid if time ran out at each of `patterns` (N, P)."""
        return np.clip(patterns @ self.weights[:-1] + self.weights[-1], *self.bounds)

    def apply(self, values: np.ndarray, patterns: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Shrink `values` (N,) to the time-out reward by a factor of sqrt(1 - taken / steps)."""
        left = np.where(taken < self.steps, 1 - taken / self.steps, 1)  # no shrinking past it
        at_timeout = self.timeout_rewards(patterns)
        return at_timeout + np.sqrt(left) * (values - at_timeout)
