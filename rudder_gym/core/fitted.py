"""The result of fitting an `Estimator`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.core.trackers import RewardSums, Trackers
from rudder_gym.data.episodes import Episode


class Fitted(ABC):
    """What a model has learned. It is immutable, so a running episode keeps its version."""

    @property
    def has_credit(self) -> bool:
        """Whether its predictions differ from the rewards paid so far."""
        return True

    @property
    def initial_say(self) -> float:
        """The say of a model that has just been fitted, before any online evidence."""
        return float(self.has_credit)

    @abstractmethod
    def trackers(self, count: int) -> Trackers:
        """Batched trackers for `count` running episodes."""

    @abstractmethod
    def predict(self, episode: Episode) -> np.ndarray:
        """What a tracker would return on each step, shape (T,)."""

    def predict_all(self, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """`predict` for each of `episodes`."""
        return list(map(self.predict, episodes))

    @abstractmethod
    def describe(self) -> list[str]:
        """What the fit found, as lines of text."""

    @abstractmethod
    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise a ValueError if a space lacks an entry that the fit reads."""

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """The fit as plain values and arrays."""


class PassThrough(Fitted):
    """The fit of a model that has learned nothing: its credit is the env's own reward."""

    @property
    def has_credit(self) -> bool:
        return False

    def trackers(self, count: int) -> Trackers:
        return RewardSums(count)

    def predict(self, episode: Episode) -> np.ndarray:
        return np.cumsum(episode.rewards)

    def describe(self) -> list[str]:
        return []

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        pass

    def to_state(self) -> dict[str, Any]:
        return {}


PASS_THROUGH = PassThrough()
