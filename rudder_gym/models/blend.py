"""The auto model's fit: fitted candidates, weighted, on top of the rewards that come on time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.episodes import Episode
from rudder_gym.models.base import Region, ReturnModel
from rudder_gym.models.fit import Bound
from rudder_gym.models.hopfield.memory import Source
from rudder_gym.models.timing import AT_THE_END, IN_LUMPS, ON_TIME, Timing, pieces
from rudder_gym.models.trackers import Rows, Steps, TrackerPool
from rudder_gym.models.weighing import Weighing

_KINDS = {
    AT_THE_END: "All reward comes on the last step.",
    IN_LUMPS: "Each reward is the sum of the steps since the one before.",
    ON_TIME: "Rewards that come on time stay where they are.",
}


@dataclass(frozen=True, eq=False)
class Blend:
    """Predicts the rewards paid so far, plus credit for what the env has yet to pay.

    Attributes:
        timing: When the env pays.
        weighing: The members' weights, and every candidate's error.
        members: The fitted candidates that have weight, by name. They explain the late reward.
        bound: On the members' credit.
    """

    timing: Timing
    weighing: Weighing
    members: dict[str, ReturnModel]
    bound: Bound

    @property
    def has_credit(self) -> bool:
        """Whether any reward is moved."""
        return bool(self.members or self.timing.lags)

    def trackers(self, count: int) -> BlendTrackers:
        """Room to follow `count` episodes."""
        return BlendTrackers(self, count)

    def predict(self, episode: Episode) -> np.ndarray:
        """What a tracker would return on each step, shape (T,)."""
        paid = np.cumsum(episode.rewards)
        if not self.has_credit:
            return paid
        if self.timing.kind == AT_THE_END:
            return self._late_credit(episode)
        parts = pieces(episode) if self.timing.kind == IN_LUMPS else [episode]
        unpaid = np.concatenate([np.append(self._late_credit(part)[:-1], 0) for part in parts])
        if self.timing.lags:
            unpaid[:-1] += self.timing.lags.predict(episode)[:-1]
        return paid + unpaid

    def regions(self, episode: Episode, step: int) -> list[Region]:
        """The parts of pictures for which the members gave credit on `step`."""
        return [
            region._replace(credit=region.credit * self.weighing.weights[name])
            for name, member in self.members.items()
            for region in member.regions(episode, step)
        ]

    def sources(self, episode: Episode, step: int, count: int) -> list[Source]:
        """The stored patterns that the heaviest member with a memory drew on at `step`."""
        for piece in pieces(episode) if self.timing.kind == IN_LUMPS else [episode]:
            if step < len(piece):
                break
            step -= len(piece)
        for name in sorted(self.members, key=self.weighing.weights.__getitem__, reverse=True):
            if sources := getattr(self.members[name], "sources", None):
                return sources(piece.with_rewards(np.zeros(len(piece))), step, count)
        return []

    def describe(self) -> list[str]:
        """What the fit found, as lines of text."""
        lines = [_KINDS[self.timing.kind]]
        if self.timing.lags:
            lines += self.timing.lags.describe()
        for name, member in self.members.items():
            lines.append(
                f"{self.weighing.weights[name]:.0%} of the late credit: {member.describe()}"
            )
        return lines

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise a ValueError if a space lacks an entry that a part of the blend reads."""
        for part in (*self.members.values(), self.timing.lags):
            if part:
                part.check_spaces(observation_space, action_space)

    def to_state(self) -> dict[str, Any]:
        """The fit as plain values and arrays. Its members must be built-in models."""
        members: dict[str, Any] = self.members
        return {
            "timing": self.timing._replace(lags=self.timing.lags and self.timing.lags.to_state()),  # type: ignore[arg-type]
            "weighing": self.weighing,
            "members": {name: member.to_state() for name, member in members.items()},
            "bound": self.bound,
        }

    def _late_credit(self, episode: Episode) -> np.ndarray:
        unpaid, credit = episode.with_rewards(np.zeros(len(episode))), np.zeros(len(episode))
        for name, member in self.members.items():
            credit += self.weighing.weights[name] * member.predict(unpaid)
        return self.bound(credit, np.arange(1, len(episode) + 1))


class BlendTrackers:
    """Follows episodes with the trackers of a blend's parts.

    Told nothing of the end flags, it takes an episode to end where all that it was fitted on did.
    """

    def __init__(self, fit: Blend, count: int) -> None:
        self._fit, self._rows = fit, np.arange(count)
        self._paid, self._taken, self._taken_by_members = (np.zeros(count) for _ in range(3))
        self._members = {name: TrackerPool(count) for name in fit.members}
        self._lags = fit.timing.lags.trackers(count) if fit.timing.lags else None

    def restart(self, row: int) -> None:
        self._paid[row] = self._taken[row] = 0
        self._restart_members(row)
        if self._lags:
            self._lags.restart(row)

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        timing, unpaid = self._fit.timing, self._unpaid(rows, steps, peek)
        if timing.kind == AT_THE_END and self._members:
            return unpaid
        paid = self._paid[rows] + steps.rewards
        if peek:
            return paid + unpaid
        self._paid[rows] = paid
        self._taken[rows] += 1
        if steps.terminated is None or steps.truncated is None:
            is_settled = self._taken[rows] == timing.horizon
        else:
            is_settled = steps.terminated | steps.truncated
        if timing.kind == IN_LUMPS:
            is_settled |= (is_lump := steps.rewards != 0)
            for row in self._rows[rows][is_lump].tolist():
                self._restart_members(row)
        return np.where(is_settled, paid, paid + unpaid)

    def _unpaid(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        """The members' credit, and the lagged reward that is pending."""
        credit, taken = np.zeros(len(steps.rewards)), self._taken_by_members[rows] + 1
        steps = steps._replace(rewards=credit.copy())
        for name, trackers in self._members.items():
            credit += self._fit.weighing.weights[name] * trackers.step(rows, steps, peek)
        credit = self._fit.bound(credit, taken)
        if self._lags:
            credit += self._lags.step(rows, steps, peek)
        if not peek:
            self._taken_by_members[rows] = taken
        return credit

    def _restart_members(self, row: int) -> None:
        self._taken_by_members[row] = 0
        for name, trackers in self._members.items():
            trackers.start(row, self._fit.members[name].tracker())
