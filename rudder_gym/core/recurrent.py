"""Stepping a trained torch network through an episode, for the models that are built on one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from rudder_gym._util.torch_state import isolated_torch
from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.encoding.history import step_features


def episode_features(episode: EncodedEpisode, deltas: bool) -> np.ndarray:
    """The features of each step, (T, K). The first step has no change."""
    observations = episode.observations[:-1]
    previous = np.concatenate([observations[:1], observations[:-1]]) if deltas else None
    return step_features(observations, previous, episode.actions)


def standardised_returns(episodes: Sequence[EncodedEpisode]) -> tuple[np.ndarray, float, float]:
    """The returns as z-scores, and their mean and standard deviation."""
    returns = np.array([episode.total_reward for episode in episodes])
    return (returns - returns.mean()) / returns.std(), returns.mean(), returns.std()


@dataclass(frozen=True, eq=False)
class FrozenNetwork:
    """A network from features (B, T, K) and a state (B, S) to outputs and the next state.

    It runs on the CPU in float64, so that a batch and a single step give the same numbers.

    Attributes:
        network: Has a `state_size`, and keeps its constructor's `arguments`.
        width: The number of observation features.
        deltas: Whether its features include the observation's change.
    """

    network: Any
    width: int
    deltas: bool

    def __post_init__(self) -> None:
        self.network.to("cpu", torch.float64).requires_grad_(False)

    def start(self) -> np.ndarray:
        """[whether a step was taken, the previous observation, the network's state]."""
        return np.zeros(1 + self.width + self.network.state_size)

    def advance(
        self, states: np.ndarray, observations: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next states, and the outputs for one step of each of B episodes."""
        started, previous, inner = np.split(states, [1, 1 + self.width], axis=1)
        previous = np.where(started, previous, observations).astype(np.float32)
        features = step_features(observations, previous if self.deltas else None, actions)
        outputs, inner = self._run(features[:, None], inner)
        return np.hstack([np.ones_like(started), observations, inner]), outputs[:, 0]

    def outputs(self, episode: EncodedEpisode) -> np.ndarray:
        """The outputs for each step of `episode`."""
        features = episode_features(episode, self.deltas)
        return self._run(features[None], np.zeros((1, self.network.state_size)))[0][0]

    def to_state(self) -> dict[str, Any]:
        """The network's arguments and its parameters, which were trained in float32."""
        weights = {name: value.float().numpy() for name, value in self.network.state_dict().items()}
        return {
            "network": self.network.arguments,
            "weights": weights,
            "features": [self.width, self.deltas],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], network_class: type[nn.Module]) -> FrozenNetwork:
        """The inverse of `to_state`."""
        with isolated_torch(0):
            network = network_class(*state["network"])
            network.load_state_dict({k: torch.from_numpy(v) for k, v in state["weights"].items()})
            return cls(network, *state["features"])

    def _run(self, features: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs, after = self.network(torch.from_numpy(features).double(), torch.from_numpy(states))
        return outputs.numpy(), after.numpy()
