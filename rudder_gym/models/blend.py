"""The auto model's fit: fitted candidates, weighted, on top of the rewards that come on time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.episodes import Episode
from rudder_gym.models.base import Region, ReturnModel
from rudder_gym.models.fit import Bound
from rudder_gym.models.hopfield.memory import Source
from rudder_gym.models.timing import AT_THE_END, IN_LUMPS, ON_TIME, Timing, pieces
from rudder_gym.models.trackers import BatchedTracker, Step, step_trackers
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

    def tracker(self) -> BlendTracker:
        """Start following a new episode."""
        return BlendTracker(self)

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


class BlendTracker(BatchedTracker):
    """Follows one episode with the trackers of a blend's parts.

    Told nothing of the end flags, it takes an episode to end where all that it was fitted on did.
    """

    def __init__(self, fit: Blend) -> None:
        self.fit: Blend = fit
        self._paid, self._taken, self._taken_by_members = 0.0, 0, 0
        self._members = [member.tracker() for member in fit.members.values()]
        self._lags: Any = fit.timing.lags and fit.timing.lags.tracker()

    def step_all(
        self, trackers: Sequence[BlendTracker], steps: Sequence[Step], peek: bool
    ) -> list[float]:
        fit = self.fit
        unpaid = [step._replace(reward=0.0) if step.reward else step for step in steps]
        credits = lagged = [0.0] * len(steps)
        for index, name in enumerate(fit.members):
            own = step_trackers([tracker._members[index] for tracker in trackers], unpaid, peek)
            weight = fit.weighing.weights[name]
            credits = [credit + weight * more for credit, more in zip(credits, own, strict=True)]
        if fit.timing.lags:
            lagged = step_trackers([tracker._lags for tracker in trackers], unpaid, peek)
        rows = zip(trackers, steps, credits, lagged, strict=True)
        return [tracker._add(step, credit, lag, peek) for tracker, step, credit, lag in rows]

    def _add(self, step: Step, credit: float, lagged: float, peek: bool) -> float:
        """The prediction, from the members' `credit` and the `lagged` reward that is pending."""
        fit, timing, paid = self.fit, self.fit.timing, self._paid + float(step.reward)
        credit = fit.bound.clip(credit, self._taken_by_members + 1) + lagged
        if not peek:
            self._paid, self._taken = paid, self._taken + 1
            self._taken_by_members += 1
        if timing.kind == AT_THE_END and fit.members:
            return credit
        if peek:
            return paid + credit
        if timing.kind == IN_LUMPS and step.reward:
            self._members = [member.tracker() for member in fit.members.values()]
            credit = self._taken_by_members = 0
        is_unknown = step.terminated is None and step.truncated is None
        is_last = (
            step.terminated or step.truncated or (is_unknown and self._taken == timing.horizon)
        )
        return paid if is_last else paid + credit
