"""The public picture model."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym import pictures
from rudder_gym.entries import leaves_under, select_entries
from rudder_gym.episodes import ARRAY_SPACES, Episode, Episodes, all_equal
from rudder_gym.features import Encoder, count_features
from rudder_gym.models.base import Inapplicable, Needs, Region
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.fit import Fit
from rudder_gym.models.picture.census import Census
from rudder_gym.models.picture.fit import PictureFit, Screen
from rudder_gym.models.picture.palette import Palette, Survey
from rudder_gym.models.picture.search import EventSearch
from rudder_gym.models.predictor import Encoders
from rudder_gym.models.sparse.model import Formula, SparsePredictor
from rudder_gym.models.sparse.regression import ReturnRegression, spread_over_returns
from rudder_gym.models.sparse.search import TermSearch
from rudder_gym.models.sparse.step_features import StepFeatures
from rudder_gym.trees import Path

_MOST_EPISODES, _LEAST_EPISODES, _MOST_EVENTS = 2048, 64, 2**20
"""A search sees so many episodes that they hold this many different events each, in all."""
_COST_OF_EARLIER = 2.0
"""Among so many events, some earlier one always has the same sums. It must be about as simple."""


class PictureModel(BuiltInModel):
    """Fits the return as the counts of a few events in pictures, and pays each when it happens.

    An event is a colour that appears, vanishes, moves or changes in amount: anywhere, in a band of
    the picture, or beside another colour. The action and other entries add terms as in
    `SparseModel`. `describe()` prints them all. It takes `keys`, `seed` and `device`.
    """

    name = "picture"

    def regions(self, episode: Episode, step: int) -> list[Region]:
        return list(self._fitted.regions(episode, step)) if self._fitted else []

    def needs(self, observation_space: gym.Space) -> Needs:
        paths, others = self._split(observation_space)
        return Needs(frozenset(others), frozenset(paths))

    def can_read(self, episodes: Episodes) -> np.ndarray:
        # A learner short of memory keeps some episodes without their whole pictures.
        paths = self._split(episodes.observation_space)[0]
        sizes = np.array([sum(math.prod(e.frames_at(p).shape) for p in paths) for e in episodes])
        return (sizes == sizes.max()) & bool(paths)

    def count_features(
        self, episode: Episode, observation_space: gym.Space, action_space: gym.Space
    ) -> int:
        width = count_features("action", action_space, episode.actions)
        if keys := self._other_keys(observation_space):
            width += count_features("observation", observation_space, episode.observations, keys)
        return width

    def _check_supported(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        if self.features is not None:
            raise Inapplicable("PictureModel reads pictures as they are, with no feature function")
        if not self._split(observation_space)[0]:
            raise Inapplicable(f"PictureModel finds no picture in {observation_space}")
        if keys := self._other_keys(observation_space):
            select_entries(observation_space, "observation", keys)
        select_entries(action_space, "action")

    def _split(self, space: gym.Space) -> tuple[list[Path], list[Path]]:
        """The pictures that the model reads, and the other entries."""
        leaves = {} if self.features else leaves_under(space, "observation", self.keys)
        arrays = [path for path, leaf in leaves.items() if isinstance(leaf, ARRAY_SPACES)]
        grids = [path for path in arrays if pictures.is_grid(leaves[path])]
        return grids, [path for path in arrays if path not in grids]

    def _other_keys(self, space: gym.Space) -> list[str]:
        return [".".join(map(str, path)) for path in self._split(space)[1]]

    def _fit(self, episodes: Episodes) -> tuple[PictureFit | None, float]:
        episodes = episodes.subset(self.can_read(episodes))
        if all_equal(episodes.returns):
            return None, 0.0
        screens, censuses = [], []
        for path in self._split(episodes.observation_space)[0]:
            frames = [episode.frames_at(path) for episode in episodes]
            palette = Palette.of([Survey.of(each) for each in frames])
            screens.append(Screen(path, frames[0].shape, palette))
            censuses.append([Census.of(each, palette) for each in frames])
        events = sum(len(census.keys) for each in censuses for census in each) / len(episodes)
        count = int(np.clip(_MOST_EVENTS / max(events, 1), _LEAST_EPISODES, _MOST_EPISODES))
        picks = np.sort(spread_over_returns(episodes.returns, count))
        episodes = episodes.replaced(episodes[pick] for pick in picks)
        censuses = [[each[pick] for pick in picks] for each in censuses]
        return _explain(episodes, self._fit_encoders(episodes), screens, censuses), 1.0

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
    episodes: Episodes, encoders: Encoders, screens: list[Screen], censuses: list[list[Census]]
) -> PictureFit:
    encoded = encoders.encode(episodes)
    features = StepFeatures.fit(encoded, encoders, history=False)
    regression = ReturnRegression(episodes.returns, np.array([len(each) for each in episodes]))
    others = TermSearch(encoded, features, regression)
    events = EventSearch(censuses, [features.action(e.actions) for e in encoded], regression)
    first_event = len(others.pool)

    def paid_by(indices: np.ndarray) -> np.ndarray:
        paid = others.paid_by(np.where(indices < first_event, indices, 0))
        for column in np.flatnonzero(indices >= first_event):
            paid[:, column] = events.paid_by(indices[column] - first_event)
        return paid

    regression.prefer_early(paid_by, _COST_OF_EARLIER)
    regression.keep_well_timed(paid_by)
    regression.drop_patches()
    chosen, (weights, constant) = regression.chosen, regression.solve(paid_by)
    is_event = chosen >= first_event
    formula = Formula(
        features, *others.with_constant(chosen[~is_event], weights[~is_event], constant)
    )
    terms = [events.pool[index - first_event] for index in chosen[is_event]]
    rest = Fit.of(encoders, SparsePredictor(formula), encoded)
    return PictureFit(screens, terms, weights[is_event], rest)
