"""The public picture model."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym._util.trees import Path
from rudder_gym.core.estimator import Estimator
from rudder_gym.core.fitted import PASS_THROUGH, Fitted
from rudder_gym.core.model import Inapplicable, Traits
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.registry import register
from rudder_gym.data import pictures
from rudder_gym.data.episodes import ARRAY_SPACES, Episode, Episodes, all_equal
from rudder_gym.data.sampling import spread_over_returns
from rudder_gym.encoding.encoded import Encoders
from rudder_gym.encoding.entries import leaves_under, select_entries
from rudder_gym.encoding.event_counts import EventCounts
from rudder_gym.encoding.features import Encoder, count_features
from rudder_gym.encoding.palette import Palette, PixelStatistics
from rudder_gym.formula.formula import Formula, SparsePredictor
from rudder_gym.formula.regression import ReturnRegression
from rudder_gym.formula.search import TermSearch
from rudder_gym.formula.step_features import StepFeatures
from rudder_gym.models.picture.fit import PictureFit, Screen
from rudder_gym.models.picture.search import EventSearch

_MAX_EVENTS = 2**20
_MIN_EPISODES = 64
_MAX_EPISODES = 2048
"""To bound memory, a search takes 2^20 / (distinct events per episode) episodes, 64 to 2048."""
_MAX_EXTRA_COST = 2.0
"""An earlier event that fits as well may cost this many nats more. Complex ones tie by chance."""


@register("picture")
class PictureModel(Estimator):
    """Fits the return as the counts of a few events in pictures, and pays each when it happens.

    An event is a colour that appears, vanishes, moves or changes in amount: anywhere, in a band of
    the picture, or beside another colour. The action and other entries add terms as in
    `SparseModel`. `describe()` prints them all. It takes `keys`, `seed` and `device`.
    """

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        if self.features is not None:
            raise Inapplicable("PictureModel reads pictures as they are, with no feature function")
        grids, others = self._split(observation_space)
        if not grids:
            raise Inapplicable(f"PictureModel finds no picture in {observation_space}")
        if keys := self._other_keys(observation_space):
            select_entries(observation_space, "observation", keys)

        def width(episode: Episode) -> int:
            seen = "observation", observation_space, episode.observations, keys
            chosen = "action", action_space, episode.actions
            return count_features(*chosen) + (count_features(*seen) if keys else 0)

        return Traits(frozenset(others), frozenset(grids), width, complexity=4)

    def _split(self, space: gym.Space) -> tuple[list[Path], list[Path]]:
        """The pictures that the model reads, and the other entries."""
        leaves = leaves_under(space, "observation", self.keys)
        arrays = [path for path, leaf in leaves.items() if isinstance(leaf, ARRAY_SPACES)]
        grids = [path for path in arrays if pictures.is_grid(leaves[path])]
        return grids, [path for path in arrays if path not in grids]

    def _other_keys(self, space: gym.Space) -> list[str]:
        return [".".join(map(str, path)) for path in self._split(space)[1]]

    def _fit(self, episodes: Episodes) -> Fitted:
        traits = self.traits(episodes.observation_space, episodes.action_space)
        episodes = episodes.subset(traits.readable(episodes))
        if all_equal(episodes.returns):
            return PASS_THROUGH
        screens, event_counts = [], []
        for path in self._split(episodes.observation_space)[0]:
            frames = [episode.frames_at(path) for episode in episodes]
            palette = Palette.of([PixelStatistics.of(each) for each in frames])
            screens.append(Screen(path, frames[0].shape, palette))
            event_counts.append([EventCounts.of(each, palette) for each in frames])
        events = sum(len(counts.keys) for each in event_counts for counts in each) / len(episodes)
        count = int(np.clip(_MAX_EVENTS / max(events, 1), _MIN_EPISODES, _MAX_EPISODES))
        picks = np.sort(spread_over_returns(episodes.returns, count))
        episodes = episodes.replaced(episodes[pick] for pick in picks)
        event_counts = [[each[pick] for pick in picks] for each in event_counts]
        return _explain(episodes, self._fit_encoders(episodes), screens, event_counts)

    def _fit_encoders(self, episodes: Episodes) -> Encoders:
        space, returns = episodes.observation_space, episodes.returns
        observation = Encoder.of_nothing("observation")
        if keys := self._other_keys(space):
            seen = [episode.observations for episode in episodes]
            observation = Encoder.fit("observation", space, seen, keys, returns=returns)
        actions = [episode.actions for episode in episodes]
        return Encoders(observation, Encoder.fit("action", episodes.action_space, actions))

    def _load_fit(self, state: dict[str, Any]) -> PictureFit:
        return PictureFit.from_state(state)


def _explain(
    episodes: Episodes,
    encoders: Encoders,
    screens: list[Screen],
    event_counts: list[list[EventCounts]],
) -> PictureFit:
    encoded = encoders.encode(episodes)
    features = StepFeatures.fit(encoded, encoders, history=False)
    regression = ReturnRegression(episodes.returns, np.array([len(each) for each in episodes]))
    others = TermSearch(encoded, features, regression)
    events = EventSearch(event_counts, [features.action(e.actions) for e in encoded], regression)
    first_event = len(others.pool)

    def paid_by(indices: np.ndarray) -> np.ndarray:
        paid = others.paid_by(np.where(indices < first_event, indices, 0))
        for column in np.flatnonzero(indices >= first_event):
            paid[:, column] = events.paid_by(indices[column] - first_event)
        return paid

    regression.prefer_early(paid_by, _MAX_EXTRA_COST)
    regression.keep_well_timed(paid_by)
    regression.drop_unsupported()
    chosen, (weights, constant) = regression.chosen, regression.solve(paid_by)
    is_event = chosen >= first_event
    formula = Formula(
        features, *others.with_constant(chosen[~is_event], weights[~is_event], constant)
    )
    terms = [events.pool[index - first_event] for index in chosen[is_event]]
    rest = PredictorFit.of(encoders, SparsePredictor(formula), encoded)
    return PictureFit(screens, terms, weights[is_event], rest)
