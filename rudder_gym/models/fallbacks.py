"""Candidates that take a picture as plain numbers, where another counts events in it.

They are slow on so many numbers and seldom better, so they get less data, and only a second turn.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rudder_gym.episodes import Episodes
from rudder_gym.models.base import ReturnModel

_MOST_NUMBERS, _LEAST_EPISODES = 2**22, 24


class Fallbacks(NamedTuple):
    """Such candidates' `names`, and the most `steps` that they are fitted on."""

    names: frozenset[str] = frozenset()
    steps: float = np.inf

    @classmethod
    def among(cls, candidates: Mapping[str, ReturnModel], episodes: Episodes) -> Fallbacks:
        """Those of `candidates` that are fallbacks on `episodes`."""
        spaces = episodes.observation_space, episodes.action_space
        needs = {name: model.needs(spaces[0]) for name, model in candidates.items()}
        counted = frozenset().union(*(need.frames for need in needs.values()))
        names = frozenset(name for name, need in needs.items() if counted & (need.encoded or set()))
        if not names:
            return cls()
        width = max(candidates[name].count_features(episodes[0], *spaces) for name in names)
        return cls(names, _MOST_NUMBERS / width)

    def training_set(self, name: str, episodes: Episodes) -> Episodes:
        """What the candidate `name` is fitted on."""
        return latest(episodes, self.steps) if name in self.names else episodes


def latest(episodes: Episodes, steps: float) -> Episodes:
    """The latest episodes, of about `steps` in all. Up to half are those with rare returns."""
    is_usual = episodes.returns[::-1] == np.median(episodes.returns)
    turns = np.where(is_usual, np.cumsum(is_usual), np.cumsum(~is_usual))
    order = (
        len(episodes) - 1 - np.argsort(turns if is_usual.mean() > 0.5 else 0 * turns, kind="stable")
    )
    count = np.searchsorted(np.cumsum([len(episodes[index]) for index in order]), steps)
    return episodes.replaced(episodes[i] for i in np.sort(order[: max(count, _LEAST_EPISODES)]))
