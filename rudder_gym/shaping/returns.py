"""The true returns of the latest episodes, for logs."""

from collections import deque
from collections.abc import Sequence
from math import isfinite, nan
from typing import Any

import numpy as np

from rudder_gym.shaping.shaper import Transition


class RecentReturns:
    """Sums each env's rewards. Episodes that were lost or invalidated are left out.

    Attributes:
        latest: The last 100 returns.
        episodes: How many returns there have been.
        any_early: Whether a step that did not end its episode has ever paid.
    """

    def __init__(self) -> None:
        self.latest: deque[float] = deque(maxlen=100)
        self.episodes, self.any_early = 0, False
        self._totals: dict[int, float] = {}

    def begin(self, env_index: int) -> None:
        """Forget the running episode of environment `env_index`."""
        self._totals.pop(env_index, None)

    def invalidate(self, env_index: int) -> None:
        """Leave out the running episode of environment `env_index`."""
        self._totals[env_index] = nan

    def add(self, transitions: Sequence[Transition]) -> list[float]:
        """Count these steps, and return the returns of the episodes that they end."""
        ended = []
        for step in transitions:
            total = self._totals.pop(step.env_index, 0.0) + step.reward
            if not (step.terminated or step.truncated):
                self._totals[step.env_index] = total
                self.any_early = self.any_early or step.reward != 0
            elif isfinite(total) and not step.is_lost:
                ended.append(total)
        self.latest.extend(ended)
        self.episodes += len(ended)
        return ended

    def stats(self) -> dict[str, Any]:
        """Their number, and the latest ones' mean and standard deviation."""
        return {
            "episodes": self.episodes,
            "true_return": float(np.mean(self.latest)) if self.latest else None,
            "return_spread": float(np.std(self.latest)) if self.latest else None,
        }
