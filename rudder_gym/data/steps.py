"""One step of many running episodes, as the envs gave it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.trees import Batch, Tree

Rows = np.ndarray | slice
ALL = slice(None)


class Steps(NamedTuple):
    """One step of each of B episodes. None stands for what the caller does not know.

    Only a caller that steps the same rows every time may leave out `next_observations`.
    """

    observations: Batch
    actions: Batch
    rewards: np.ndarray
    next_observations: Batch | None = None
    terminated: np.ndarray | None = None
    truncated: np.ndarray | None = None

    @classmethod
    def one(
        cls,
        observation: Tree,
        action: Tree,
        reward: float = 0.0,
        next_observation: Tree = None,
        terminated: bool | None = None,
        truncated: bool | None = None,
    ) -> Steps:
        """A single step."""
        following = None if next_observation is None else [next_observation]
        step = [observation], [action], np.array([reward], np.float64), following
        if terminated is None and truncated is None:
            return cls(*step)
        return cls(*step, np.array([bool(terminated)]), np.array([bool(truncated)]))

    def each(self) -> Iterator[tuple[Tree, Tree, float, Tree]]:
        """Each step's observation, action, reward and next observation."""
        rewards = self.rewards.tolist()
        return zip(self.observations, self.actions, rewards, self.following, strict=True)

    @property
    def following(self) -> Batch:
        """The next observations, or None for each."""
        known = self.next_observations
        return [None] * len(self.rewards) if known is None else known

    def take(self, indices: np.ndarray) -> Steps:
        """The steps at `indices`."""
        return Steps._make(None if part is None else trees.take(part, indices) for part in self)
