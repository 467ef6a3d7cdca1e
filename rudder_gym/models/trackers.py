"""Following running episodes, many at once. Each episode has a row in the arrays of state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from rudder_gym import trees
from rudder_gym.models.base import Tracker
from rudder_gym.trees import Batch, Tree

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


class Trackers(Protocol):
    """Follows several episodes with one fit."""

    def restart(self, row: int) -> None:
        """Start a new episode in `row`."""

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        """The predictions (B,) after one step in each of `rows`. A `peek` advances nothing."""


class RewardSums:
    """The trackers of a model that knows nothing: credit is the reward paid so far."""

    def __init__(self, count: int) -> None:
        self._totals = np.zeros(count)

    def restart(self, row: int) -> None:
        self._totals[row] = 0

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        totals = self._totals[rows] + steps.rewards
        if not peek:
            self._totals[rows] = totals
        return totals


class BuiltInTracker:
    """A built-in model's tracker: the only row of the `Trackers` that `make` gives."""

    def __init__(self, make: Callable[[int], Trackers] = RewardSums) -> None:
        self.make = make

    def step(
        self,
        observation: Tree,
        action: Tree,
        reward: float = 0.0,
        next_observation: Tree = None,
        *,
        terminated: bool | None = None,
        truncated: bool | None = None,
    ) -> float:
        steps = Steps.one(observation, action, reward, next_observation, terminated, truncated)
        return self._trackers.step(ALL, steps, peek=False).item()

    def peek(self, observation: Tree, action: Tree) -> float:
        return self._trackers.step(ALL, Steps.one(observation, action), peek=True).item()

    @cached_property
    def _trackers(self) -> Trackers:
        trackers = self.make(1)
        trackers.restart(0)
        return trackers


class _OneByOne:
    """Users' trackers."""

    def __init__(self, count: int) -> None:
        self.trackers = np.empty(count, object)

    def restart(self, row: int) -> None:
        self.trackers[row] = None

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        pairs = zip(self.trackers[rows], steps.each(), strict=True)
        return np.array([float(t.peek(*step[:2]) if peek else t.step(*step)) for t, step in pairs])


class TrackerPool:
    """Follows `count` episodes with any trackers. Those of one built-in fit go as one batch."""

    def __init__(self, count: int) -> None:
        self._rows = np.arange(count)
        self._group_of = np.empty(count, object)
        self._groups: dict[Callable[[int], Trackers], Trackers] = {}

    def start(self, row: int, tracker: Tracker) -> None:
        """Put a new `tracker` in `row`. A row must have one before it is stepped."""
        make = tracker.make if isinstance(tracker, BuiltInTracker) else _OneByOne
        group = self._groups.get(make) or self._groups.setdefault(make, make(len(self._rows)))
        group.restart(row)
        if isinstance(group, _OneByOne):
            group.trackers[row] = tracker
        if self._group_of[row] is not group:
            self._group_of[row] = group
            in_use = set(self._group_of)
            self._groups = {key: each for key, each in self._groups.items() if each in in_use}

    def step(self, rows: Rows, steps: Steps, peek: bool = False) -> np.ndarray:
        """As `Trackers.step`."""
        if len(self._groups) == 1 and len(steps.rewards):
            (group,) = self._groups.values()
            return group.step(rows, steps, peek)
        predictions, rows = np.zeros(len(steps.rewards)), self._rows[rows]
        for group in self._groups.values():
            if len(own := np.flatnonzero(self._group_of[rows] == group)):
                predictions[own] = group.step(rows[own], steps.take(own), peek)
        return predictions
