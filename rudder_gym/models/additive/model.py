"""The public additive model, with random Fourier features or a network."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from rudder_gym._util.arguments import require_choice, whole_number
from rudder_gym._util.progress import progress
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.recurrent import episode_features
from rudder_gym.core.registry import register
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.formula.summary import SummarisedModel
from rudder_gym.models.additive.ridge import fit_ridge

_FOURIER_FEATURES = ((1, 48), (2, 96), (None, 112))
"""Groups of random Fourier features: (inputs that each reads, count). None means all inputs."""
_MIN_STD = 0.1
"""Frequencies are divided by max(std, this), or a near-constant input would fit only noise."""

# The "mlp" network, after RRD (Ren et al. 2022).
_HIDDEN = 256
"""Units in each of the two hidden layers."""
_BATCH_EPISODES = 4
"""Episodes in an update."""
_SAMPLED_STEPS = 64
"""Steps drawn from each of them, whose mean output is regressed on return / length."""
_LEARNING_RATE = 3e-4
_BLOCK_STEPS = 4096
"""The basis is computed for this many steps at once, which bounds memory on long episodes."""


class SumPredictor(Predictor):
    """Predicts the running sum of `terms`."""

    reads_next_observation = False

    @abstractmethod
    def terms(self, features: np.ndarray) -> np.ndarray:
        """Each step's reward, from its [observation, action]: (N, K) -> (N,)."""

    def start(self) -> np.ndarray:
        return np.zeros(1)

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        totals = states[:, 0] + self.terms(np.hstack([steps.observations, steps.actions]))
        return totals[:, None], totals

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return np.cumsum(self.terms(episode_features(episode, deltas=False)))


@dataclass(frozen=True, eq=False)
class FourierPredictor(SumPredictor):
    """A term is linear in the features, their squares and random Fourier features."""

    frequencies: np.ndarray
    phases: np.ndarray
    weights: np.ndarray
    constant: float = 0.0

    def basis(self, features: np.ndarray, dtype: type) -> np.ndarray:
        """(N, K) -> (N, 2 K + 256)."""
        features = features.astype(dtype, copy=False)
        cosines = np.cos(features @ self.frequencies + self.phases)
        return np.concatenate([features, features * features, cosines], axis=1)

    def terms(self, features: np.ndarray) -> np.ndarray:
        terms = [self.basis(rows, np.float64) @ self.weights for rows in _in_blocks(features)]
        return np.concatenate(terms) + self.constant

    def basis_sum(self, features: np.ndarray) -> np.ndarray:
        """The sum of `basis` over an episode's steps."""
        blocks = (self.basis(rows, np.float32) for rows in _in_blocks(features))
        return np.sum([block.sum(axis=0, dtype=np.float64) for block in blocks], axis=0)


@dataclass(frozen=True, eq=False)
class MLPPredictor(SumPredictor):
    """A term is the output of a ReLU network, given as [weights, bias] for each layer."""

    layers: list[list[np.ndarray]]

    def terms(self, features: np.ndarray) -> np.ndarray:
        values = features.astype(np.float64)
        for weights, bias in self.layers[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        return (values @ self.layers[-1][0] + self.layers[-1][1])[:, 0]


@register("additive")
class AdditiveModel(SummarisedModel):
    """Fits the return as a sum of per-step terms, and pays each term on its step.

    This suits tasks whose reward is dense but withheld, as in most control tasks.

    Args:
        network: "fourier" is a closed-form regression on random features. "mlp" is the network
            and loss of randomized return decomposition (RRD; Ren et al. 2022).
        updates: Adam updates of the "mlp".
        keys: The observation entries to use. By default all of them.
        features: A function from one observation to a vector, instead of `keys`.
        seed: Seeds the fit. None draws a new seed.
        device: The torch device to train on.
    """

    _complexity = 3

    def __init__(
        self,
        *,
        network: str = "fourier",
        updates: int = 2000,
        keys: Sequence[str] | None = None,
        features: FeatureFunction | None = None,
        seed: int | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(keys=keys, features=features, seed=seed, device=device)
        require_choice("network", network, ("fourier", "mlp"))
        self.network, self.updates = network, whole_number("updates", updates, 0)

    def train(self, episodes: list[EncodedEpisode], encoders: Encoders) -> Predictor:
        if self.network == "mlp":
            return _fit_mlp(episodes, self.updates, self.device)
        return fit_fourier(episodes, self.seed)

    def load_predictor(self, state: dict[str, Any]) -> Predictor:
        return (MLPPredictor if self.network == "mlp" else FourierPredictor)(**state)


def _in_blocks(features: np.ndarray) -> list[np.ndarray]:
    return [
        features[start : start + _BLOCK_STEPS] for start in range(0, len(features), _BLOCK_STEPS)
    ]


def fit_fourier(episodes: Sequence[EncodedEpisode], seed: int) -> FourierPredictor:
    """Regress each episode's return on the sum of its steps' basis functions."""
    sample = np.concatenate([episode_features(e, False)[:: 1 + len(e) // 64] for e in episodes])
    unfitted = _random_basis(sample.std(axis=0), np.random.default_rng(seed))
    sums = [
        unfitted.basis_sum(episode_features(episode, False))
        for episode in progress(episodes, "fitting the additive model")
    ]
    returns = np.array([episode.total_reward for episode in episodes])
    sizes = [episodes[0].observations.shape[1], episodes[0].actions.shape[1]] * 2
    groups = np.repeat(
        np.arange(4 + len(_FOURIER_FEATURES)), [*sizes, *(count for _, count in _FOURIER_FEATURES)]
    )
    lengths = np.array([len(episode) for episode in episodes], dtype=np.float64)
    scale = np.abs(returns).max()
    weights, constant = fit_ridge(np.array(sums), returns / scale, groups, lengths)
    return replace(unfitted, weights=weights * scale, constant=constant * scale)


def _random_basis(stds: np.ndarray, rng: np.random.Generator) -> FourierPredictor:
    width, blocks = len(stds), []
    for involved, count in _FOURIER_FEATURES:
        involved = min(involved or width, width)
        used = rng.random((width, count)).argsort(axis=0) < involved
        blocks.append(used * rng.normal(size=used.shape) / np.sqrt(involved))
    frequencies = np.hstack(blocks) / np.maximum(stds, _MIN_STD)[:, None]
    phases = rng.uniform(0, 2 * np.pi, frequencies.shape[1])
    return FourierPredictor(frequencies.astype(np.float32), phases.astype(np.float32), np.zeros(0))


def _fit_mlp(episodes: Sequence[EncodedEpisode], updates: int, device: str) -> MLPPredictor:
    features = torch.from_numpy(np.concatenate([episode_features(e, False) for e in episodes]))
    lengths = torch.tensor([len(episode) for episode in episodes])
    starts = lengths.cumsum(0) - lengths
    rates = np.array([episode.total_reward / len(episode) for episode in episodes])
    mean, std = rates.mean(), rates.std()
    targets = torch.tensor((rates - mean) / (std or 1.0), dtype=torch.float32)
    layers = [
        nn.Linear(features.shape[1], _HIDDEN),
        nn.Linear(_HIDDEN, _HIDDEN),
        nn.Linear(_HIDDEN, 1),
    ]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]).to(device)
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    for _ in progress(range(updates), "fitting the network"):
        batch = torch.randint(len(episodes), (_BATCH_EPISODES, 1))
        steps = starts[batch] + torch.randint(2**40, (len(batch), _SAMPLED_STEPS)) % lengths[batch]
        means = network(features[steps].to(device)).mean(dim=1)
        optimizer.zero_grad()
        (means - targets[batch].to(device)).square().mean().backward()
        optimizer.step()
    arrays = [[p.detach().cpu().double().numpy().T for p in layer.parameters()] for layer in layers]
    arrays[-1] = [arrays[-1][0] * std, arrays[-1][1] * std + mean]
    return MLPPredictor(arrays)
