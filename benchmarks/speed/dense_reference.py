"""One update of appendix A1.3 in plain torch: a Python loop over time, and one dense matrix."""

import math

import torch
from torch import Tensor

from rudder_gym.models.hopfield.keys import KeyNetwork


def reset_max_patterns(network: KeyNetwork, features: Tensor) -> Tensor:
    """[h_{t-1}; v_t] for features (B, T, K), with the gate of `network`."""
    history = network.history
    channels = torch.cat([features, -features[..., history.signed]], dim=2).clamp_min(0)
    state, patterns = torch.zeros_like(channels[:, 0]), []
    for t in range(features.shape[1]):
        patterns.append(torch.cat([state, features[:, t]], dim=1))
        kept = state * history.gate(features[:, t]).sigmoid()
        state = torch.where(kept > channels[:, t], kept, channels[:, t])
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
