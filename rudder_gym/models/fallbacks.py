"""Candidates that take a picture as plain numbers, where another counts events in it.

They are slow on so many numbers and seldom better, so they get less data, and only a second turn.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym.episodes import Episode, Episodes
from rudder_gym.models.base import ReturnModel

_MOST_NUMBERS = 2**22
_WANTED_EPISODES, _OVERRUN, _LEAST_EPISODES = 24, 2, 4
"""To get so many long episodes, the steps may be this many times too many."""


class Fallbacks(NamedTuple):
    """Such candidates' `names`, and the most `steps` that they are fitted on."""

    names: frozenset[str] = frozenset()
    steps: float = np.inf

    @classmethod
    def among(
        cls, candidates: Mapping[str, ReturnModel], episode: Episode, *spaces: gym.Space
    ) -> Fallbacks:
        """Those of `candidates` that are fallbacks on such an `episode` of these `spaces`."""
        needs = {name: model.needs(spaces[0]) for name, model in candidates.items()}
        counted = frozenset().union(*(need.frames for need in needs.values()))
        names = frozenset(name for name, need in needs.items() if counted & (need.encoded or set()))
        if not names:
            return cls()
        width = max(candidates[name].count_features(episode, *spaces) for name in names)
        return cls(names, _MOST_NUMBERS / width)

    def training_set(self, name: str, episodes: Episodes) -> Episodes:
        """What the candidate `name` is fitted on."""
        return latest(episodes, self.steps) if name in self.names else episodes


def latest(episodes: Episodes, steps: float) -> Episodes:
    """The latest episodes, of about `steps` in all. Up to half are those with rare returns."""
    is_usual = episodes.returns[::-1] == np.median(episodes.returns)
    order = np.arange(len(episodes))[::-1]
    if is_usual.mean() > 0.5:
        turns = np.where(is_usual, np.cumsum(is_usual), np.cumsum(~is_usual))
        order = order[np.argsort(turns, kind="stable")]
    totals = np.cumsum([len(episodes[index]) for index in order])
    fitting, overrunning = np.searchsorted(totals, [steps, _OVERRUN * steps], "right")
    count = max(fitting, min(overrunning, _WANTED_EPISODES), _LEAST_EPISODES)
    return episodes.replaced(episodes[index] for index in np.sort(order[:count]))
