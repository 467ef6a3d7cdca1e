"""A value function for the part of the return that a model has not yet credited.

A model that credits what a step yields now, and not what it costs later, makes a discounting agent
short-sighted. With V(s') - V(s) added to each reward, the expected future reward is about 0, so the
discount stops mattering (Arjona-Medina et al. 2019).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rudder_gym.core.bound import Bound
from rudder_gym.core.model import Traits
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.value import Link, ValuePredictor, fit_value
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.encoding.encoded import Encoders
from rudder_gym.encoding.features import FeatureFunction


class Foresight(NamedTuple):
    """The `value` of what is still to be credited, and the `link` if the outcome is win or lose."""

    value: PredictorFit
    link: Link | None

    def expected(self, credits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The expected returns (N,), from the `credits` so far and the `values` of the states."""
        return self.link(credits + values) if self.link else credits + values

    def completed(self, credit: np.ndarray, episode: Episode) -> np.ndarray:
        """The cumulative `credit` (T,) of `episode`, with what is expected after each step."""
        return np.append(self.expected(credit, self.value.predict(episode))[:-1], credit[-1])

    def to_state(self) -> list[Any]:
        """Plain values and arrays."""
        return [self.value.to_state(), self.link]

    @classmethod
    def from_state(cls, state: list[Any], features: FeatureFunction | None) -> Foresight:
        """The inverse of `to_state`."""
        value, link = state
        fit = PredictorFit.from_state(value, features, ValuePredictor.from_state)
        return cls(fit, link and Link(*link))


class ForesightFitter(NamedTuple):
    """Fits value functions that read episodes through the encoders from `fit_encoders`."""

    fit_encoders: Callable[[Episodes], Encoders]
    seed: int

    def __call__(
        self,
        credit: Callable[[Episode], np.ndarray],
        traits: Traits,
        episodes: Episodes,
        needs_state: bool = True,
    ) -> Foresight | None:
        """The value function for a model with these `traits` and this cumulative `credit`.

        There is none if the model foresees, or reads whole pictures, which the value function
        cannot. Most episodes must terminate: at a time limit, what is still to come depends on a
        clock that is no part of the task. If it `needs_state`, the time alone is not enough.
        """
        ended = [episode for episode in episodes if len(episode) > 1 and not episode.truncated]
        if traits.foresees or traits.frames or len(ended) <= len(episodes) / 2:
            return None
        episodes = episodes.replaced(ended)
        encoders = self.fit_encoders(episodes)
        found = fit_value(encoders.encode(episodes), list(map(credit, ended)), self.seed)
        if needs_state and not found.reads_state:
            return None
        return Foresight(PredictorFit(encoders, found.predictor, Bound.of(episodes)), found.link)
