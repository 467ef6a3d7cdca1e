"""The models that the auto model chooses from, and how much data each is fitted on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from rudder_gym.core.adopted import AdoptedModel
from rudder_gym.core.model import Inapplicable, ReturnModel, Traits
from rudder_gym.core.registry import constructor_arguments, registered_name
from rudder_gym.data.episodes import Episode, Episodes
from rudder_gym.data.sampling import latest

_MIN_READABLE = 16
"""A candidate must be able to read this many of the episodes, or all of them."""
_MAX_FALLBACK_VALUES = 2**22
"""The most steps times features that a fallback is fitted on."""


class Candidate(NamedTuple):
    """A model, and its traits on the task's spaces."""

    model: ReturnModel
    traits: Traits


def named(models: Iterable[ReturnModel]) -> dict[str, ReturnModel]:
    """`models` by registered name, or else by class name. A repeated name gets its position."""
    found: dict[str, ReturnModel] = {}
    for model in models:
        cls = type(model.inner if isinstance(model, AdoptedModel) else model)
        name = registered_name(cls) or cls.__name__
        found[f"{name} {len(found) + 1}" if name in found else name] = model
    return found


def applicable(
    models: Mapping[str, ReturnModel], observation_space: gym.Space, action_space: gym.Space
) -> dict[str, Candidate]:
    """The `models` that can read these spaces, simplest first, whatever their given order."""
    found = {}
    for name, model in models.items():
        with suppress(Inapplicable):
            found[name] = Candidate(model, model.traits(observation_space, action_space))
    return dict(sorted(found.items(), key=lambda item: _rank(item[1])))


def comparable(candidates: Mapping[str, Candidate], episodes: Episodes) -> dict[str, Candidate]:
    """The `candidates` to cross-validate on `episodes`."""
    enough = min(_MIN_READABLE, len(episodes))
    comparing = {name: each for name, each in candidates.items() if each.traits.compares}
    return {
        name: each
        for name, each in (comparing or candidates).items()
        if each.traits.readable(episodes).sum() >= enough
    }


def _rank(candidate: Candidate) -> tuple[float, str, str]:
    model = candidate.model.inner if isinstance(candidate.model, AdoptedModel) else candidate.model
    values = (getattr(model, name, None) for name in constructor_arguments(type(model)))
    settings = [value for value in values if isinstance(value, str | int | float | list)]
    return candidate.traits.complexity, type(model).__name__, repr(settings)


class Fallbacks(NamedTuple):
    """Candidates that read a picture as pooled numbers, while another counts events in it.

    They are slow on so many features and seldom better. So they are fitted on at most `steps`
    steps, and only if no other candidate fits closely.
    """

    names: frozenset[str] = frozenset()
    steps: float = np.inf

    @classmethod
    def among(cls, candidates: Mapping[str, Candidate], episode: Episode) -> Fallbacks:
        """The fallbacks among `candidates`, on a task with such an `episode`."""
        traits = {name: each.traits for name, each in candidates.items()}
        counted = frozenset().union(*(each.frames for each in traits.values()))
        names = frozenset(name for name, t in traits.items() if counted & (t.entries or set()))
        if not names:
            return cls()
        width = max(traits[name].count_features(episode) for name in names)
        return cls(names, _MAX_FALLBACK_VALUES / width)

    def training_set(self, name: str, episodes: Episodes) -> Episodes:
        """What the candidate `name` is fitted on."""
        return latest(episodes, self.steps) if name in self.names else episodes
