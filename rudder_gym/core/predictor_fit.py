"""Applies a predictor to an env's own observations: encoding, batching and clipping."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from rudder_gym._util import trees
from rudder_gym.core.bound import Bound
from rudder_gym.core.dynamics import Dynamics
from rudder_gym.core.fitted import Fitted
from rudder_gym.core.predictor import Predictor
from rudder_gym.data.episodes import BadValue, Episode
from rudder_gym.data.steps import Rows, Steps
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch, in_chunks
from rudder_gym.encoding.features import Encoder, FeatureFunction

_Fit = TypeVar("_Fit", bound="PredictorFit")


@dataclass(frozen=True, eq=False)
class PredictorFit(Fitted):
    """A predictor with the encoders whose vectors it was fitted on.

    Attributes:
        bound: Clips the predictions.
        dynamics: Estimates the next observation for a tracker that is not given it.
        summary: Lines for `describe`, in place of the predictor's. They may be computed lazily.
    """

    encoders: Encoders
    predictor: Predictor
    bound: Bound
    dynamics: Dynamics | None = None
    summary: Iterable[str] = ()

    @classmethod
    def of(
        cls: type[_Fit], encoders: Encoders, predictor: Predictor, episodes: list[EncodedEpisode]
    ) -> _Fit:
        """The fit of a `predictor` that was trained on `episodes`."""
        dynamics = Dynamics.fit(episodes) if predictor.reads_next_observation else None
        return cls(encoders, predictor, Bound.of(episodes), dynamics)

    def trackers(self, count: int) -> FitTrackers:
        return FitTrackers(self, count)

    def encode(self, episode: Episode) -> EncodedEpisode:
        """`episode` as the predictor sees it."""
        return self.encoders.encode([episode])[0]

    def predict(self, episode: Episode) -> np.ndarray:
        return self._predict_together([episode])[0]

    def predict_all(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        chunks = in_chunks(episodes, self.encoders.observation.width)
        return [curve for chunk in chunks for curve in self._predict_together(chunk)]

    def _predict_together(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        curves = self.predictor.predict_all(self.encoders.encode(episodes))
        return [self.bound(curve, np.arange(1, len(curve) + 1)) for curve in curves]

    def describe(self) -> list[str]:
        return list(self.summary) or self.predictor.describe(self.encoders)

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.encoders.observation.check(observation_space)
        self.encoders.action.check(action_space)

    def to_state(self) -> dict[str, Any]:
        return {
            "observation": self.encoders.observation.to_state(),
            "action": self.encoders.action.to_state(),
            "predictor": self.predictor.to_state(),
            "bound": self.bound,
            "dynamics": self.dynamics and self.dynamics.to_state(),
            "summary": list(self.summary),
        }

    @classmethod
    def from_state(
        cls: type[_Fit],
        state: dict[str, Any],
        features: FeatureFunction | None,
        load_predictor: Callable[[dict[str, Any]], Predictor],
    ) -> _Fit:
        """The inverse of `to_state`."""
        encoders = Encoders(
            Encoder.from_state(state["observation"], features), Encoder.from_state(state["action"])
        )
        dynamics = state["dynamics"] and Dynamics(**state["dynamics"])
        predictor, bound = load_predictor(state["predictor"]), Bound(*state["bound"])
        return cls(encoders, predictor, bound, dynamics, state["summary"])


class FitTrackers:
    """Follows episodes with one fit, which a later fit of the model does not change.

    A step without its next observation is scored on an estimate of it. The state advances on the
    next call, which shows the true one.
    """

    def __init__(self, fit: PredictorFit, count: int) -> None:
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
