"""What a built-in model's fit produces, and the scaled float matrices that it works on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from rudder_gym.episodes import Episode
from rudder_gym.features import Encoder


@dataclass(frozen=True, eq=False)
class EncodedEpisode:
    """An episode as float32 `observations` (T+1, D) and `actions` (T, A), and `rewards` (T,)."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    @classmethod
    def of(cls, episode: Episode, observation: Encoder, action: Encoder) -> EncodedEpisode:
        """Encode `episode`."""
        encoded = observation(episode.observations), action(episode.actions)
        return cls(*encoded, episode.rewards, episode.truncated)

    @property
    def total_reward(self) -> float:
        """The undiscounted return."""
        return float(self.rewards.sum())


class Predictor(ABC):
    """The result of a fit. It never changes, so a running episode keeps its version."""

    @abstractmethod
    def start(self) -> np.ndarray:
        """The state before an episode's first step: float64, shape (S,)."""

    @abstractmethod
    def advance(
        self, states: np.ndarray, observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take one step in each of B episodes, leaving the arguments unchanged.

        The shapes are (B, S), (B, D), (B, A) and (B,). Returns the new states (B, S) and the
        predictions (B,), in reward units.
        """

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """The predictor as plain values and arrays."""

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        """The predictions for a whole episode, shape (T,)."""
        states, predictions = self.start()[None], np.empty(len(episode))
        for t in range(len(episode)):
            now = slice(t, t + 1)
            states, predictions[now] = self.advance(
                states, episode.observations[now], episode.actions[now], episode.rewards[now]
            )
        return predictions


@dataclass(frozen=True, eq=False)
class Fit:
    """A predictor with the encoders whose vectors it was fitted on."""

    observation: Encoder
    action: Encoder
    predictor: Predictor
