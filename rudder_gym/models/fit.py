"""A predictor at work on an env's own observations: encoding, batching and the bound on credit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym import trees
from rudder_gym.episodes import BadValue, Episode
from rudder_gym.features import Encoder, FeatureFunction
from rudder_gym.models.dynamics import Dynamics
from rudder_gym.models.predictor import EncodedEpisode, Encoders, Predictor, StepBatch
from rudder_gym.models.trackers import Rows, Steps

HEADROOM = 3.0
"""Credit may reach this many times the largest return seen, since agents improve between fits."""


class Bound(NamedTuple):
    """Keeps predictions within `limit` of 0. Past the `longest` episode seen, it grows in step."""

    limit: float
    longest: int

    @classmethod
    def of(cls, episodes: Sequence[Episode | EncodedEpisode]) -> Bound:
        """The bound that `episodes` set."""
        largest = max(np.abs(np.cumsum(episode.rewards[::-1])).max() for episode in episodes)
        return cls(HEADROOM * float(largest), max(map(len, episodes)))

    def __call__(self, predictions: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Clip `predictions` (N,), made after `taken` (N,) steps."""
        limit = self.limit * np.maximum(taken / self.longest, 1)
        return np.minimum(np.maximum(predictions, -limit), limit)


@dataclass(frozen=True, eq=False)
class Fit:
    """A predictor with the encoders whose vectors it was fitted on.

    Attributes:
        sample: Some of its episodes, from which to sum up its credit when that is first asked for.
        saved_summary: That summary, if the fit comes from a file.
    """

    encoders: Encoders
    predictor: Predictor
    bound: Bound
    dynamics: Dynamics | None = None
    sample: Sequence[EncodedEpisode] = ()
    saved_summary: Sequence[str] = ()

    @classmethod
    def of(cls, encoders: Encoders, predictor: Predictor, episodes: list[EncodedEpisode]) -> Fit:
        """The fit of a `predictor` that was trained on `episodes`."""
        dynamics = Dynamics.fit(episodes) if predictor.reads_next_observation else None
        return cls(encoders, predictor, Bound.of(episodes), dynamics)

    def with_summary(self, episodes: list[EncodedEpisode]) -> Fit:
        """This fit, able to sum up its credit in `episodes` if its predictor has no words."""
        from rudder_gym.models.summary import sample_of  # whose formulas need this module

        if self.predictor.describe(self.encoders):
            return self
        return replace(self, sample=sample_of(episodes))

    def trackers(self, count: int) -> FitTrackers:
        """Room to follow `count` episodes."""
        return FitTrackers(self, count)

    def encode(self, episode: Episode) -> EncodedEpisode:
        """`episode` as the predictor sees it."""
        return self.encoders.encode([episode])[0]

    def predict(self, episode: Episode) -> np.ndarray:
        """What a tracker would return on each step, shape (T,)."""
        return self.predict_all([episode])[0]

    def predict_all(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """The same for each of `episodes`."""
        curves = self.predictor.predict_all(self.encoders.encode(episodes))
        return [self.bound(curve, np.arange(1, len(curve) + 1)) for curve in curves]

    def describe(self) -> list[str]:
        """What the fit found, as lines of text."""
        return self.predictor.describe(self.encoders) or self._summary

    @cached_property
    def _summary(self) -> list[str]:
        from rudder_gym.models.summary import summary_of

        if not self.sample:
            return list(self.saved_summary)
        return summary_of(self.predictor, self.encoders, self.sample)

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise a ValueError if a space lacks an entry that the encoders read."""
        self.encoders.observation.check(observation_space)
        self.encoders.action.check(action_space)

    def to_state(self) -> dict[str, Any]:
        """The fit as plain values and arrays."""
        return {
            "observation": self.encoders.observation.to_state(),
            "action": self.encoders.action.to_state(),
            "predictor": self.predictor.to_state(),
            "bound": self.bound,
            "dynamics": self.dynamics and self.dynamics.to_state(),
            "summary": self._summary,
        }

    @classmethod
    def from_state(
        cls,
        state: dict[str, Any],
        features: FeatureFunction | None,
        load_predictor: Callable[[dict[str, Any]], Predictor],
    ) -> Fit:
        """The inverse of `to_state`."""
        encoders = Encoders(
            Encoder.from_state(state["observation"], features), Encoder.from_state(state["action"])
        )
        dynamics = state["dynamics"] and Dynamics(**state["dynamics"])
        predictor, bound = load_predictor(state["predictor"]), Bound(*state["bound"])
        return cls(encoders, predictor, bound, dynamics, saved_summary=state.get("summary", ()))


class FitTrackers:
    """Follows episodes with one fit, which a later fit of the model does not change.

    A step without its next observation is scored on a guess, and taken for good on the next call.
    """

    def __init__(self, fit: Fit, count: int) -> None:
        self._fit, self._start = fit, fit.predictor.start()
        self._states = np.empty((count, len(self._start)))
        self._taken = np.zeros(count)
        self._guessed: StepBatch | None = None

    def restart(self, row: int) -> None:
        self._states[row], self._taken[row], self._guessed = self._start, 0, None

    def step(self, rows: Rows, steps: Steps, peek: bool) -> np.ndarray:
        predictor, states, taken = self._fit.predictor, self._states[rows], self._taken[rows] + 1
        is_guess = predictor.reads_next_observation and steps.next_observations is None
        try:
            batch = self._encode(steps, is_guess)
        except BadValue as error:  # its step is a row of the batch
            name, row, *rest = error.args
            ahead, index = divmod(row, len(taken))
            raise BadValue(name, int(taken[index]) - 1 + ahead, *rest) from None
        if self._guessed is not None:
            shown = self._guessed._replace(next_observations=batch.observations)
            states = predictor.advance(states, shown)[0]
        after, predictions = predictor.advance(states, batch)
        bounded = self._fit.bound(predictions, taken)
        if not peek:
            self._states[rows], self._guessed = (states, batch) if is_guess else (after, None)
            self._taken[rows] = taken
        return bounded

    def _encode(self, steps: Steps, is_guess: bool) -> StepBatch:
        fit, count, seen = self._fit, len(steps.rewards), steps.observations
        if fit.predictor.reads_next_observation and steps.next_observations is not None:
            seen = trees.join(seen, steps.next_observations)
        encoded = fit.encoders.observation.of_steps(seen)
        now, then = encoded[:count], encoded[-count:]
        reads_actions = is_guess or fit.predictor.reads_actions
        chosen = fit.encoders.action.of_steps(steps.actions) if reads_actions else now[:, :0]
        if is_guess and fit.dynamics:
            then = fit.dynamics(now, chosen)
        if steps.terminated is None or steps.truncated is None:
            return StepBatch(now, chosen, steps.rewards, then, *np.zeros((2, count), bool))
        return StepBatch(now, chosen, steps.rewards, then, steps.terminated, steps.truncated)
