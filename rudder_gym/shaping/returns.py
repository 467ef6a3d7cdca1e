"""The true returns of the latest episodes, for logs."""

from collections import deque
from math import isfinite, nan
from typing import Any

import numpy as np

from rudder_gym.shaping.shaper import Transitions


class RecentReturns:
    """Sums the rewards of `count` envs. Episodes that were lost or invalidated are left out.

    Attributes:
        latest: The last 100 returns.
        episodes: How many returns there have been.
        any_early: Whether a step that did not end its episode has ever paid.
    """

    def __init__(self, count: int = 1) -> None:
        self.latest: deque[float] = deque(maxlen=100)
        self.episodes, self.any_early = 0, False
        self._totals = np.zeros(count)

    def begin(self, env_index: int) -> None:
        """Forget the running episode of environment `env_index`."""
        self._totals[env_index] = 0

    def invalidate(self, env_index: int) -> None:
        """Leave out the running episode of environment `env_index`."""
        self._totals[env_index] = nan

    def add(self, transitions: Transitions) -> list[float]:
        """Count these steps, and return the returns of the episodes that they end."""
        rewards, ended, last_paid = transitions.steps.rewards, [], 0
        self._totals[transitions.envs] += rewards
        for ending in transitions.endings:
            total, self._totals[ending.env_index] = float(self._totals[ending.env_index]), 0
            last_paid += bool(rewards[ending.position])
            if isfinite(total) and not ending.is_lost:
                ended.append(total)
        self.any_early = self.any_early or bool(np.count_nonzero(rewards) > last_paid)
        self.latest.extend(ended)
        self.episodes += len(ended)
        return ended

    def stats(self) -> dict[str, Any]:
        """The number of episodes, and the last 100 returns' mean and standard deviation."""
        return {
            "episodes": self.episodes,
            "true_return": float(np.mean(self.latest)) if self.latest else None,
            "return_spread": float(np.std(self.latest)) if self.latest else None,
        }
