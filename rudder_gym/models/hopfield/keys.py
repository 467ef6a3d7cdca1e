"""The paper's mappings from patterns to keys, and the weights that they start with."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from rudder_gym.encoding.history import History

MAPPINGS = ("none", "weights", "linear", "mlp")

_LINEAR_SIZE = 16
"""Outputs of the linear mapping."""
_MLP_SIZE = 128
"""Units in each layer of the MLP."""
_BETA = 8.0
"""The inverse temperature is this / sqrt(d), for layer-normalised vectors of length d."""
_MLP_BETA = 1.0
"""The same for the MLP mapping."""
_WHITENING_RIDGE = 1e-4
"""This share of the largest variance is added to each, so that whitening does not amplify noise."""


class KeyNetwork(nn.Module):
    """From step features to keys, whose squared distance is the negative logit.

    Args:
        history: One of `HISTORIES`.
        mapping: One of `MAPPINGS`.
        width: The number of step features.
        signed: Those that can be negative.
        beta: The inverse temperature, times the root of the normalised vector's length.
        is_normalised_first: Whether that vector is the pattern, or else the mapped one.
    """

    def __init__(
        self,
        history: str,
        mapping: str,
        width: int,
        signed: np.ndarray,
        beta: float,
        is_normalised_first: bool,
    ) -> None:
        super().__init__()
        self.arguments = [history, mapping, width, signed, beta, is_normalised_first]
        self.width, self.beta, self.is_normalised_first = width, beta, is_normalised_first
        self.history = History(history, width, signed)
        self.state_size, size = self.history.state_size, self.history.pattern_size
        self.log_weights = nn.Parameter(torch.zeros(size)) if mapping == "weights" else None
        self.mapping: nn.Module = nn.Identity()
        if mapping == "linear":
            self.mapping = nn.Linear(size, _LINEAR_SIZE)
        elif mapping == "mlp":
            hidden = [
                nn.Linear(size, _MLP_SIZE),
                nn.ReLU(),
                nn.Linear(_MLP_SIZE, _MLP_SIZE),
                nn.ReLU(),
            ]
            self.mapping = nn.Sequential(*hidden, nn.Linear(_MLP_SIZE, _MLP_SIZE))

    @classmethod
    def untrained(cls, history: str, mapping: str, width: int, signed: np.ndarray) -> KeyNetwork:
        """A network whose mapping keeps distances, so that training starts from no mapping."""
        beta = _MLP_BETA if mapping == "mlp" else _BETA
        network = cls(history, mapping, width, signed, beta, mapping == "linear")
        for layer in network.mapping.modules():
            if isinstance(layer, nn.Linear):
                shrinkage = max(1, layer.in_features / layer.out_features)
                nn.init.orthogonal_(layer.weight, math.sqrt(2 if mapping == "mlp" else shrinkage))
                nn.init.zeros_(layer.bias)
        return network

    @torch.no_grad()
    def whiten(self, patterns: Tensor, observed: int) -> None:
        """Initialise the MLP to read only the observation, whitened.

        Buttons vary far more than an inventory does, above all an encoded one. So the weights of
        the actions, the observation's changes and the history start at 0.

        Args:
            patterns: (N, P) a sample.
            observed: How many of the step features, from the first, are the observation.
        """
        start = self.history.pattern_size - self.width
        columns = slice(start, start + observed)
        layer = next(each for each in self.mapping.modules() if isinstance(each, nn.Linear))
        layer.weight.zero_()[:, columns] = _whitening(patterns[:, columns])
        offsets = torch.randn(_MLP_SIZE)  # on the CPU, whose generator the fit has seeded
        layer.bias.copy_(offsets).sub_(layer.weight @ patterns.mean(dim=0))

    def keys(self, patterns: Tensor) -> Tensor:
        """Map patterns (..., P) to keys."""
        if self.log_weights is not None:
            return patterns * self.log_weights.exp()
        if self.is_normalised_first:
            return self.mapping(self._normalised(patterns))
        return self._normalised(self.mapping(patterns))

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        patterns, state = self.history(features, state)
        return self.keys(patterns), state

    def _normalised(self, vectors: Tensor) -> Tensor:
        # Between layer-normalised vectors, beta times the dot product is a squared distance.
        half_beta = self.beta / math.sqrt(vectors.shape[-1]) / 2
        return nn.functional.layer_norm(vectors, vectors.shape[-1:]) * math.sqrt(half_beta)


def _whitening(sample: Tensor) -> Tensor:
    """(128, D) whitens `sample`, and rotates it at random into outputs of variance 1."""
    centred = (sample - sample.mean(dim=0)).double().cpu()
    _, singular, directions = torch.svd_lowrank(centred, min(2 * _MLP_SIZE, *centred.shape))
    variances = singular[:_MLP_SIZE] ** 2 / len(sample)
    damped = variances + _WHITENING_RIDGE * variances[0] + 1e-30
    rotation = nn.init.orthogonal_(torch.empty(_MLP_SIZE, len(damped), dtype=torch.float64))
    weights = rotation / damped.sqrt() @ directions[:, :_MLP_SIZE].T
    return (weights * (_MLP_SIZE / (variances / damped).sum().clamp_min(1)).sqrt()).to(sample)
