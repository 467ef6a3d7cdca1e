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
from rudder_gym.data.episodes import Episodes
from rudder_gym.data.sampling import latest

_MIN_READABLE = 16
"""A candidate must be able to read this many of the episodes, or all of them."""
_MAX_POOLED_VALUES = 2**22
"""The most steps times features of pooled pictures that a candidate is fitted on."""


class Candidate(NamedTuple):
    """A model, its traits on the task's spaces, and the most steps that it is fitted on."""

    model: ReturnModel
    traits: Traits
    steps: float = np.inf

    @property
    def is_fallback(self) -> bool:
        """Whether it is tried only if no other convinces."""
        return self.traits.is_fallback or self.steps < np.inf

    @property
    def is_cheap(self) -> bool:
        """Whether it is quick to fit on this task."""
        return self.traits.is_cheap and self.steps == np.inf

    def training_set(self, episodes: Episodes) -> Episodes:
        """Those of `episodes` that it is fitted on."""
        return latest(episodes, self.steps) if self.steps < np.inf else episodes


def named(models: Iterable[ReturnModel]) -> dict[str, ReturnModel]:
    """`models` by registered name, or else by class name. A repeated name gets its position."""
    found: dict[str, ReturnModel] = {}
    for model in models:
        cls = type(_as_given(model))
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
    """The `candidates` to cross-validate on `episodes`.

    Those that pool a picture in which another counts events are slow, and seldom better. So they
    get fewer steps, and become fallbacks.
    """
    enough = min(_MIN_READABLE, len(episodes))
    comparing = {name: each for name, each in candidates.items() if each.traits.compares}
    found = {
        name: each
        for name, each in (comparing or candidates).items()
        if each.traits.readable(episodes).sum() >= enough
    }
    counted = frozenset().union(*(each.traits.frames for each in found.values()))
    for name, each in found.items():
        if counted & (each.traits.entries or set()):
            steps = _MAX_POOLED_VALUES / each.traits.count_features(episodes[0])
            found[name] = each._replace(steps=steps)
    return found


def _as_given(model: ReturnModel) -> object:
    return model.inner if isinstance(model, AdoptedModel) else model


def _rank(candidate: Candidate) -> tuple[float, str, str]:
    model = _as_given(candidate.model)
    values = (getattr(model, name, None) for name in constructor_arguments(type(model)))
    settings = [value for value in values if isinstance(value, str | int | float | list)]
    return candidate.traits.complexity, type(model).__name__, repr(settings)
