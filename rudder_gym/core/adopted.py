"""The whole model contract for a user's object that has only `fit` and `tracker`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym._util.files import FilePath
from rudder_gym.core.model import ReturnModel, Tracker, Traits
from rudder_gym.data.episodes import Episode, Episodes


class AdoptedModel(ReturnModel):
    """Uses the methods and attributes that `inner` has, and derives the others."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.say = getattr(inner, "say", 1.0)

    def __repr__(self) -> str:
        return repr(self.inner)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":  # copying looks these up on an empty object
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def episodes_fitted(self) -> int | None:  # type: ignore[override]
        return getattr(self.inner, "episodes_fitted", None)

    @property
    def has_credit(self) -> bool:
        return getattr(self.inner, "has_credit", True)

    def fit(self, episodes: Episodes) -> AdoptedModel:
        self.inner.fit(episodes)
        return self

    def tracker(self) -> Tracker:
        return self.inner.tracker()

    def predict(self, episode: Episode) -> np.ndarray:
        return np.asarray(self._method("predict")(episode), np.float64)

    def describe(self) -> str:
        return self._method("describe")()

    def save(self, path: FilePath) -> None:
        if not hasattr(self.inner, "save"):
            raise NotImplementedError(f"{type(self.inner).__name__} does not implement save")
        self.inner.save(path)

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        return self._method("traits")(observation_space, action_space)

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self._method("check_spaces")(observation_space, action_space)

    def _method(self, name: str) -> Callable[..., Any]:
        return getattr(self.inner, name, getattr(super(), name))


def adopt(model: Any) -> ReturnModel:
    """`model` itself if it is a `ReturnModel`, or else an adapter."""
    if isinstance(model, ReturnModel):
        return model
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "tracker")):
        raise TypeError(
            f"model must be an object with fit and tracker, a name or a file; got {model!r}"
        )
    return AdoptedModel(model)
