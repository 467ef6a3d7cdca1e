"""One update of appendix A1.3 in plain torch: a Python loop over time, and one dense matrix."""

import math

import torch
from torch import Tensor

from rudder_gym.models.hopfield.keys import KeyNetwork


def reset_max_patterns(network: KeyNetwork, features: Tensor) -> Tensor:
    """[h_t; o_t] of Equations 4 and 5, for features (B, T, K), with the gate of `network`."""
    history, patterns = torch.zeros_like(features[:, 0]), []
    highest = history
    for t, step in enumerate(features.unbind(dim=1)):
        history = highest * network.history.gate(torch.cat([history, step], dim=1)).sigmoid()
        patterns.append(torch.cat([history, step], dim=1))
        highest = torch.maximum(highest, step) if t else step
    return torch.stack(patterns, dim=1)


def dense_loss(network: KeyNetwork, features: Tensor, returns: Tensor, queried: int) -> Tensor:
    """The squared error of the first `queried` episodes' returns, retrieved from the others."""
    patterns = reset_max_patterns(network, features)
    keys = network.mapping(torch.nn.functional.layer_norm(patterns, patterns.shape[-1:]))
    targets = returns[:, None].expand(-1, features.shape[1])
    queries, stored = keys[:queried].flatten(0, 1), keys[queried:].flatten(0, 1)
    beta = 8 / math.sqrt(patterns.shape[-1])
    logits = torch.addmm(-beta / 2 * stored.square().sum(dim=1), beta * queries, stored.T)
    weights = logits.softmax(dim=1)
    return (weights @ targets[queried:].flatten() - targets[:queried].flatten()).square().mean()
