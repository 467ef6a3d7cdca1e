"""Following running episodes, many at once. Each episode has a row in the arrays of state."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from rudder_gym._util.trees import Tree
from rudder_gym.core.model import Tracker
from rudder_gym.data.steps import ALL, Rows, Steps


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


class BatchedTracker:
    """An `Estimator`'s tracker: a batch of one, which a `TrackerPool` merges with others."""

    def __init__(self, make: Callable[[int], Trackers]) -> None:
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
    """Steps trackers that cannot be batched, one at a time."""

    def __init__(self, count: int) -> None:
        self.trackers = np.empty(count, object)

    def restart(self, row: int) -> None:
        self.trackers[row] = None

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        pairs = zip(self.trackers[rows], steps.each(), strict=True)
        return np.array([float(t.peek(*step[:2]) if peek else t.step(*step)) for t, step in pairs])


class TrackerPool:
    """Follows `count` episodes with any trackers. Those of the same fit are stepped as a batch."""

    def __init__(self, count: int) -> None:
        self._rows = np.arange(count)
        self._group_of = np.empty(count, object)
        self._groups: dict[Callable[[int], Trackers], Trackers] = {}

    def start(self, row: int, tracker: Tracker) -> None:
        """Put a new `tracker` in `row`. A row must have one before it is stepped."""
        make = tracker.make if isinstance(tracker, BatchedTracker) else _OneByOne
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
