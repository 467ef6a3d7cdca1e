"""The public additive model, with a regression or a network."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from rudder_gym._util.arguments import require_choice, whole_number
from rudder_gym._util.progress import progress
from rudder_gym.core.model import ReturnModel, Traits, fitted_copy
from rudder_gym.core.predictor import Predictor
from rudder_gym.core.predictor_fit import PredictorFit
from rudder_gym.core.recurrent import episode_features
from rudder_gym.core.registry import register
from rudder_gym.data.episodes import Episodes
from rudder_gym.encoding.encoded import EncodedEpisode, Encoders, StepBatch
from rudder_gym.encoding.features import FeatureFunction
from rudder_gym.formula.summary import SummarisedModel
from rudder_gym.models.additive.regression import (
    RegressionPredictor,
    fit_regression,
    refit_regression,
)

# The "mlp" network, after RRD (Ren et al. 2022).
_HIDDEN = 256
"""Units in each of the two hidden layers."""
_BATCH_EPISODES = 4
"""Episodes in an update."""
_SAMPLED_STEPS = 64
"""Steps drawn from each of them, whose mean output is regressed on return / length."""
_LEARNING_RATE = 3e-4


@dataclass(frozen=True, eq=False)
class MLPPredictor(Predictor):
    """Sums the outputs of a ReLU network, given as [weights, bias] for each layer."""

    reads_next_observation = False
    layers: list[list[np.ndarray]]

    def start(self) -> np.ndarray:
        return np.zeros(1)

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        totals = states[:, 0] + self._terms(np.hstack([steps.observations, steps.actions]))
        return totals[:, None], totals

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return np.cumsum(self._terms(episode_features(episode, deltas=False)))

    def _terms(self, features: np.ndarray) -> np.ndarray:
        values = features.astype(np.float64)
        for weights, bias in self.layers[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        return (values @ self.layers[-1][0] + self.layers[-1][1])[:, 0]


@register("additive")
class AdditiveModel(SummarisedModel):
    """Fits the return as a sum of per-step terms, and pays each term on its step.

    This suits returns that have no short formula, such as a molecule's score, and dense rewards
    that are withheld.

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
        return fit_regression(episodes, self.seed)

    def warm_started(self, episodes: Episodes) -> ReturnModel:
        """A copy fitted on `episodes`. The regression keeps its features, prior and sums."""
        fit, changed = self._fitted, copy.copy(self)
        if not (
            type(self).train is AdditiveModel.train
            and isinstance(fit, PredictorFit)
            and isinstance(fit.predictor, RegressionPredictor)
            and fit.predictor.prior.any()
        ):
            return fitted_copy(self, episodes)
        encoded = fit.encoders.encode(episodes)
        predictor = refit_regression(fit.predictor, encoded)
        changed._set_fit(self._as_fit(fit.encoders, predictor, encoded), episodes)
        return changed

    def traits(self, observation_space: gym.Space, action_space: gym.Space) -> Traits:
        own = super().traits(observation_space, action_space)
        return replace(own, is_cheap=self.network == "fourier")

    def load_predictor(self, state: dict[str, Any]) -> Predictor:
        return (MLPPredictor if self.network == "mlp" else RegressionPredictor).from_state(state)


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
