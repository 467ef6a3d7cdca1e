"""The auto model's fit: fitted candidates, weighted, on top of the rewards that come on time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.auto.foresight import Foresight
from rudder_gym.auto.lags import LagFit, LagPredictor
from rudder_gym.auto.timing import (
    AT_THE_END,
    IN_SEGMENTS,
    ON_TIME,
    Timing,
    latest_segments,
    paid_last,
    segments_of,
)
from rudder_gym.auto.weighting import Weighting
from rudder_gym.core.bound import Bound
from rudder_gym.core.capabilities import HasSources, Region, Source, regions_of
from rudder_gym.core.estimator import (
    Estimator,
    fit_of,
    model_from_state,
    predict_all,
    require_estimator,
)
from rudder_gym.core.fitted import Fitted
from rudder_gym.core.model import ReturnModel
from rudder_gym.core.trackers import TrackerPool
from rudder_gym.core.validation import held_out_sentence
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.steps import Rows, Steps
from rudder_gym.encoding.features import FeatureFunction

_KINDS = {
    AT_THE_END: "All reward comes on the last step.",
    IN_SEGMENTS: "Each reward is the sum of the steps since the one before.",
    ON_TIME: "Rewards that come on time stay where they are.",
}


@dataclass(frozen=True, eq=False)
class Blend(Fitted):
    """Predicts the rewards paid so far, plus credit for what the env has yet to pay.

    Attributes:
        timing: When the env pays.
        weighting: The members' weights, and every candidate's error.
        members: The fitted candidates that have weight, by name. They explain the late reward.
        bound: On the members' credit.
        foresight: Predicts what the members will credit later.
    """

    timing: Timing
    weighting: Weighting
    members: Mapping[str, ReturnModel]
    bound: Bound
    foresight: Foresight | None = None

    @property
    def has_credit(self) -> bool:
        return bool(self.members or self.timing.lags)

    @property
    def initial_say(self) -> float:
        return 1.0 if self.timing.lags else self.proven_say()

    def proven_say(self) -> float:
        """The say that the members have earned in cross-validation."""
        return self.weighting.share if self.weighting.convincing else 0.0

    def is_exact(self) -> bool:
        """Whether per-step credit explained the held-out returns to within rounding."""
        return self.timing.kind == AT_THE_END and self.weighting.exact

    def is_on_time(self) -> bool:
        """Whether a reward is earned by the step that pays it."""
        return self.timing.kind == ON_TIME or self.weighting.fits_only_in_hindsight

    def is_all_late(self) -> bool:
        """Whether only the last step pays, for what earlier steps did."""
        return self.timing.kind == AT_THE_END and not self.is_on_time()

    def ends_late(self) -> bool:
        """Whether the last step pays for what earlier steps did, beside any rewards on time."""
        return self.is_all_late() or (self.timing.kind == ON_TIME and self.is_compared())

    def is_timed_by_agent(self) -> bool:
        """Whether the agent decides when a late reward is paid, as by a sale or a delivery."""
        is_at_its_end = self.timing.kind == ON_TIME and not self.timing.horizon
        return self.timing.ends_by_event or (is_at_its_end and self.is_compared())

    def is_compared(self) -> bool:
        """Whether it has members that were cross-validated on a late reward, and do not imitate."""
        return bool(self.members and self.weighting.errors)

    def lag_gain(self, episode: Episode) -> float:
        """From -1 to 1: how much better `episode`'s rewards are predicted with lags."""
        return self.timing.lags.gain(episode) if self.timing.lags else 0.0

    def segments(self, episode: Episode) -> list[Episode]:
        """The parts of `episode` that the members explain one by one."""
        return segments_of(episode) if self.timing.kind == IN_SEGMENTS else [episode]

    def late_parts(self, episodes: Episodes) -> Episodes:
        """The segments of `episodes`, each with its last reward alone."""
        parts = episodes.replaced(part for episode in episodes for part in self.segments(episode))
        if self.timing.kind != ON_TIME:
            return parts
        return paid_last(parts, np.array([part.rewards[-1] for part in parts]))

    def latest_late_parts(self, episodes: Episodes) -> Episodes:
        """As `late_parts`, but segments are limited to the latest, as they are in a comparison."""
        if self.timing.kind == IN_SEGMENTS:
            return episodes.replaced(latest_segments(episodes))
        return self.late_parts(episodes)

    def trackers(self, count: int) -> BlendTrackers:
        return BlendTrackers(self, count)

    def predict(self, episode: Episode) -> np.ndarray:
        return self.predict_all([episode])[0]

    def predict_all(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        if not self.has_credit:
            return [np.cumsum(episode.rewards) for episode in episodes]
        if self.timing.kind == AT_THE_END:
            return self._expected(episodes)
        return list(map(self._beside_paid, episodes))

    def regions(self, episode: Episode, step: int) -> list[Region]:
        """The parts of pictures for which the members gave credit on `step`."""
        return [
            region._replace(credit=region.credit * self.weighting.weights[name])
            for name, member in self.members.items()
            for region in regions_of(member, episode, step)
        ]

    def sources(self, episode: Episode, step: int, count: int) -> list[Source]:
        """The sources at `step` of the retrieving member with the most weight."""
        for segment in self.segments(episode):
            if step < len(segment):
                break
            step -= len(segment)
        for name in sorted(self.members, key=self.weighting.weights.__getitem__, reverse=True):
            if isinstance(member := self.members[name], HasSources):
                return member.sources(segment.with_rewards(np.zeros(len(segment))), step, count)
        return []

    def describe(self) -> list[str]:
        lines = [_KINDS[self.timing.kind]]
        if self.timing.lags:
            lines += self.timing.lags.describe()
        if self.members and self.weighting.error is not None:
            lines.append(held_out_sentence(self.weighting.error))
        for name, member in self.members.items():
            fit = fit_of(member)  # a member's own say does not count
            found = [type(member).__name__, *fit.describe()] if fit else [member.describe()]
            lines += [
                f"{self.weighting.weights[name]:.0%} of the late credit: {found[0]}",
                *found[1:],
            ]
        if self.foresight:
            lines.append("A value function adds each step's change in the credit still to come.")
        return lines

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        value = self.foresight and self.foresight.value
        for part in (*self.members.values(), self.timing.lags, value):
            if part:
                part.check_spaces(observation_space, action_space)

    def to_state(self) -> dict[str, Any]:
        kind, lags, *rest = self.timing
        return {
            "timing": [kind, lags and lags.to_state(), *rest],
            "weighting": self.weighting,
            "members": {name: require_estimator(m).to_state() for name, m in self.members.items()},
            "bound": self.bound,
            "foresight": self.foresight and self.foresight.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], features: FeatureFunction | None) -> Blend:
        """The inverse of `to_state`."""
        kind, lags, *rest = state["timing"]
        lags = lags and LagFit.from_state(lags, features, LagPredictor.from_state)
        members = {name: part_from_state(m, features) for name, m in state["members"].items()}
        foresight = state["foresight"] and Foresight.from_state(state["foresight"], features)
        weighting, bound = Weighting(*state["weighting"]), Bound(*state["bound"])
        return cls(Timing(kind, lags, *rest), weighting, members, bound, foresight)

    def late_credits(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """(T,) the members' weighted predictions, for each of `episodes`."""
        unpaid = [episode.with_rewards(np.zeros(len(episode))) for episode in episodes]
        credits = [np.zeros(len(episode)) for episode in episodes]
        for name, member in self.members.items():
            for credit, own in zip(credits, predict_all(member, unpaid), strict=True):
                credit += self.weighting.weights[name] * own
        return [self.bound(credit, np.arange(1, len(credit) + 1)) for credit in credits]

    def _expected(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        credits = self.late_credits(episodes)
        return self.foresight.completed(credits, episodes) if self.foresight else credits

    def _beside_paid(self, episode: Episode) -> np.ndarray:
        parts = self._expected(self.segments(episode))
        unpaid = np.concatenate([np.append(part[:-1], 0) for part in parts])
        if self.timing.lags:
            unpaid[:-1] += self.timing.lags.predict(episode)[:-1]
        return np.cumsum(episode.rewards) + unpaid


class BlendTrackers:
    """Follows episodes with the trackers of a blend's parts.

    Without `terminated` and `truncated`, an episode is taken to end at the timing's horizon.
    """

    def __init__(self, fit: Blend, count: int) -> None:
        self._fit, self._rows = fit, np.arange(count)
        self._paid, self._taken, self._taken_by_members = (np.zeros(count) for _ in range(3))
        self._members = {name: TrackerPool(count) for name in fit.members}
        self._lags = fit.timing.lags.trackers(count) if fit.timing.lags else None
        self._values = fit.foresight.value.trackers(count) if fit.foresight else None

    def restart(self, row: int) -> None:
        self._paid[row] = self._taken[row] = 0
        self._restart_members(row)
        if self._lags:
            self._lags.restart(row)

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        timing, foresight = self._fit.timing, self._fit.foresight
        unpaid = self._unpaid(rows, steps, peek)
        if timing.kind == AT_THE_END and self._members and not foresight:
            return unpaid
        paid = self._paid[rows] + steps.rewards
        is_settled = self._ends(rows, steps) & (not peek)
        if not peek:
            self._paid[rows] = paid
            self._taken[rows] += 1
        if foresight and self._values:
            expected = foresight.expected(unpaid, self._values.step(rows, steps, peek))
            if timing.kind == AT_THE_END:
                return np.where(is_settled, unpaid, expected)
            unpaid = expected
        if peek:
            return paid + unpaid
        if timing.kind == IN_SEGMENTS:
            is_settled |= (ends_segment := steps.rewards != 0)
            for row in self._rows[rows][ends_segment].tolist():
                self._restart_members(row)
        return np.where(is_settled, paid, paid + unpaid)

    def _ends(self, rows: Rows, steps: Steps) -> np.ndarray:
        if steps.terminated is None or steps.truncated is None:
            return self._taken[rows] + 1 == self._fit.timing.horizon
        return steps.terminated | steps.truncated

    def _unpaid(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        """The members' credit, and the lagged reward that is pending."""
        credit, taken = np.zeros(len(steps.rewards)), self._taken_by_members[rows] + 1
        steps = steps._replace(rewards=credit.copy())
        for name, trackers in self._members.items():
            credit += self._fit.weighting.weights[name] * trackers.step(rows, steps, peek)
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
        if self._values:
            self._values.restart(row)


def part_from_state(state: dict[str, Any], features: FeatureFunction | None) -> Estimator:
    """A member or candidate of an auto model, which gets its `features` only if it had any."""
    return model_from_state(state, features if state["needs_features"] else None)
