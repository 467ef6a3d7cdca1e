"""A value function for the part of the return that a model has not yet credited.

A model that credits what a step yields now, and not what it costs later, makes a discounting agent
short-sighted. With V(s') - V(s) added to each reward, the expected future reward is about 0, so the
discount stops mattering (Arjona-Medina et al. 2019).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rudder_gym.core.bound import Bound
from rudder_gym.core.model import Traits
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.value import Link, ValuePredictor, fit_value
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders
from rudder_gym.encoding.features import FeatureFunction

_TIMES = 16
_CLOCK_ERROR = 0.05
"""The observation shows the time if, at 16 steps of each episode, it leaves 5% of its variance."""
_MAX_SPREAD_RATIO = 8.0
"""A value function drowns credit if it multiplies its standard deviation over steps by this."""


class Foresight(NamedTuple):
    """The `value` of what is still to be credited, and the `link` if the outcome is win or lose."""

    value: PredictorFit
    link: Link | None

    def expected(self, credits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The expected returns (N,), from the `credits` so far and the `values` of the states."""
        return self.link(credits + values) if self.link else credits + values

    def completed(
        self, credits: Sequence[np.ndarray], episodes: Sequence[Episode]
    ) -> list[np.ndarray]:
        """The cumulative `credits` (T,) of `episodes`, with what is expected after each step."""
        pairs = zip(credits, self.value.predict_all(episodes), strict=True)
        return [np.append(self.expected(c, values)[:-1], c[-1]) for c, values in pairs]

    def drowns(self, credits: Sequence[np.ndarray], episodes: Sequence[Episode]) -> bool:
        """Whether the steps' rewards would vary far more with it than the `credits` (T,) do."""
        own, completed = (
            np.concatenate([np.diff(curve) for curve in curves]).std()
            for curves in (credits, self.completed(credits, episodes))
        )
        return bool(completed > _MAX_SPREAD_RATIO * own)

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
        credits: Callable[[Sequence[Episode]], list[np.ndarray]],
        traits: Traits,
        episodes: Episodes,
        needs_state: bool = True,
        is_right: bool = False,
        needs_clock: bool = True,
    ) -> Foresight | None:
        """The value function for a model with these `traits` and these cumulative `credits`.

        There is none if the model foresees, or reads whole pictures, which the value function
        cannot. If it `needs_clock` and most episodes end at a time limit, the observation must show
        the time, or what is still to come depends on a clock that is no part of the task. If it
        `needs_state`, the time alone is not enough.

        Credit that `is_right` is as good as a dense reward. It gets none that would drown it, or
        that would mostly guess when an episode ends: that turns a reward for every step into a
        late penalty.
        """
        long = [episode for episode in episodes if len(episode) > 1]
        if traits.foresees or traits.frames or len(long) <= len(episodes) / 2:
            return None
        episodes = episodes.replaced(long)
        if is_right and _length_decides(episodes):
            return None
        encoders = self.fit_encoders(episodes)
        encoded = encoders.encode(episodes)
        if needs_clock and _end_at_a_limit(long) and not _shows_time(encoded):
            return None
        found = fit_value(encoded, given := credits(long), self.seed)
        if needs_state and not found.reads_state:
            return None
        fit = Foresight(PredictorFit(encoders, found.predictor, Bound.of(episodes)), found.link)
        return None if is_right and fit.drowns(given, long) else fit


def _length_decides(episodes: Episodes) -> bool:
    """Whether the episodes' lengths explain most of the variance of their returns."""
    lengths, returns = (x - x.mean() for x in (np.array([*map(len, episodes)]), episodes.returns))
    return bool((lengths @ returns) ** 2 > (lengths @ lengths) * (returns @ returns) / 2)


def _end_at_a_limit(episodes: Sequence[Episode]) -> bool:
    """Whether most are cut at one length. Segments that an event ends are cut too, but anywhere."""
    lengths = [len(episode) for episode in episodes if episode.truncated]
    return bool(np.bincount(lengths, minlength=1).max() >= len(episodes) / 2)


def _shows_time(episodes: Sequence[EncodedEpisode]) -> bool:
    """Whether a linear function of the observation gives the number of the step."""
    rows = [(each, t) for each in episodes for t in len(each) * np.arange(_TIMES) // _TIMES]
    seen, times = np.array([[1, *each.observations[t]] for each, t in rows]), [t for _, t in rows]
    # Fitted on every other episode, since a wide observation would fit anything.
    is_fitted = np.arange(len(rows)) // _TIMES % 2 == 0
    misses = (
        seen @ np.linalg.lstsq(seen[is_fitted], np.array(times)[is_fitted], rcond=1e-6)[0] - times
    )
    return len(episodes) > 1 and np.mean(misses[~is_fitted] ** 2) < _CLOCK_ERROR * np.var(times)
