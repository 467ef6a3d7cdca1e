"""Following running episodes, many at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from rudder_gym.models.base import Tracker
from rudder_gym.trees import Tree


class Step(NamedTuple):
    """One step as a tracker is told of it. None stands for what the caller does not know."""

    observation: Tree
    action: Tree
    reward: float = 0.0
    next_observation: Tree = None
    terminated: bool | None = None
    truncated: bool | None = None


class RewardTracker:
    """The tracker of a model that knows nothing: credit is the reward paid so far."""

    def __init__(self) -> None:
        self._total = 0.0

    def step(
        self,
        observation: Tree,
        action: Tree,
        reward: float = 0.0,
        next_observation: Tree = None,
        **ends: bool | None,
    ) -> float:
        self._total += reward
        return self._total

    def peek(self, observation: Tree, action: Tree) -> float:
        return self._total


class BatchedTracker(ABC):
    """A built-in model's tracker. Those that share a `fit` are stepped together."""

    fit: Any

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
        step = Step(observation, action, reward, next_observation, terminated, truncated)
        return self.step_all([self], [step], peek=False)[0]

    def peek(self, observation: Tree, action: Tree) -> float:
        return self.step_all([self], [Step(observation, action)], peek=True)[0]

    @abstractmethod
    def step_all(self, trackers: Sequence[Any], steps: Sequence[Step], peek: bool) -> list[float]:
        """The predictions of `trackers`, which share this one's fit, after one step each."""


def step_trackers(
    trackers: Sequence[Tracker], steps: Sequence[Step], peek: bool = False
) -> list[float]:
    """Call `step`, or `peek`, on each tracker; those of one built-in fit go as one batch."""
    if trackers and isinstance(first := trackers[0], BatchedTracker):
        fit = first.fit
        if all(getattr(tracker, "fit", None) is fit for tracker in trackers):
            return first.step_all(trackers, steps, peek)
    predictions = [0.0] * len(trackers)
    batches: dict[Hashable, dict[int, BatchedTracker]] = defaultdict(dict)
    for index, (tracker, step) in enumerate(zip(trackers, steps, strict=True)):
        if isinstance(tracker, BatchedTracker):
            batches[tracker.fit][index] = tracker
        else:
            predictions[index] = float(tracker.peek(*step[:2]) if peek else tracker.step(*step[:4]))
    for batch in batches.values():
        members = list(batch.values())
        values = members[0].step_all(members, [steps[index] for index in batch], peek)
        for index, value in zip(batch, values, strict=True):
            predictions[index] = value
    return predictions
