"""Learns which features make two patterns similar."""

import numpy as np
import torch
from torch import Tensor

from rudder_gym.models.hopfield.retrieval import LOG2_E, LOWEST_EXPONENT, MASKED

_QUERIES = 128
"""Query patterns in an update."""
_STORED = 512
"""Stored patterns in an update."""
_LEARNING_RATE = 0.15
"""Adam's, on the log weights. It is high because there are only a few dozen updates."""
_MOMENTUM = 0.8
"""Adam's beta 1."""
_SQUARES_DECAY = 0.95
"""Adam's beta 2."""
_MAX_WEIGHT = 3.5
"""No weight grows beyond this, or beyond its initial value if that is larger."""
_SPARSITY = 0.002
"""The coefficient of the penalty log(1 + weight), which pulls weights to 0."""
_ERROR_FLOOR = 1e-3
"""Added to the MSE under the logarithm, so that an exact fit has a finite gradient."""


class Metric:
    """Learns a weight for each feature, by retrieving each query's target from other episodes.

    The gradient and Adam are written out: on so small a batch, autograd takes most of the time.

    Args:
        weights: (P,) positive weights to start from.
        device: The torch device to train on.
    """

    def __init__(self, weights: np.ndarray, device: str) -> None:
        self._device, self._logs = device, np.log(weights)
        self._max_logs = np.maximum(self._logs, np.log(_MAX_WEIGHT))
        self._mean, self._square = np.zeros((2, len(weights)))
        self._updates = 0

    def train(
        self, patterns: np.ndarray, targets: np.ndarray, episodes: np.ndarray, updates: int
    ) -> np.ndarray:
        """The weights after more training on `patterns` (N, P), `targets` and `episodes` (N,)."""
        targets = ((targets - targets.mean()) / (targets.std() or 1.0)).astype(np.float32)
        visited = []
        for rows in torch.randint(len(patterns), (updates, _QUERIES + _STORED)).numpy():
            weights = np.exp(self._logs)
            keys = patterns.take(rows, axis=0) * weights.astype(np.float32)
            batch = keys, targets[rows], episodes[rows]
            gradient = log_error_gradient(*(torch.from_numpy(a).to(self._device) for a in batch))
            self._descend(gradient.cpu().numpy() + _SPARSITY * weights / (1 + weights))
            visited.append(self._logs)
        # Average the last third of the iterates, which is less noisy than the last one.
        return np.exp(np.mean(visited[-updates // 3 :], axis=0))

    def _descend(self, gradient: np.ndarray) -> None:
        self._updates += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _SQUARES_DECAY) * (gradient**2 - self._square)
        mean = self._mean / (1 - _MOMENTUM**self._updates)
        size = np.sqrt(self._square / (1 - _SQUARES_DECAY**self._updates)) + 1e-8
        self._logs = np.minimum(self._logs - _LEARNING_RATE * mean / size, self._max_logs)


def log_error_gradient(keys: Tensor, targets: Tensor, episodes: Tensor) -> Tensor:
    """(P,) the gradient of the retrieval's log MSE with respect to each feature's log weight.

    The first 128 of `keys` (N, P) retrieve their `targets` from the rest, of other episodes only.
    """
    keys = keys - keys[_QUERIES:].mean(dim=0)  # small numbers lose less to rounding
    queries, stored, values = keys[:_QUERIES], keys[_QUERIES:], targets[_QUERIES:]
    squares = stored.square()
    attention = torch.addmm(squares.sum(dim=1), queries, stored.T, beta=-LOG2_E, alpha=2 * LOG2_E)
    attention.masked_fill_(episodes[:_QUERIES, None] == episodes[_QUERIES:], MASKED)
    nearest = attention.amax(dim=1, keepdim=True)
    sums = attention.sub_(nearest).clamp_min_(LOWEST_EXPONENT).exp2_().sum(dim=1)
    found = attention @ values / sums
    misses = found - targets[:_QUERIES]
    scale = misses / sums * (nearest[:, 0] > MASKED)  # with no other episode, no key matters
    # Up to the factor `scale`. Rows sum to 0, so the queries' own squares drop out.
    logit_grad = attention.mul_(values - found[:, None])
    gradient = scale @ logit_grad @ squares - 2 * scale @ (queries * (logit_grad @ stored))
    return -4 * gradient / (misses @ misses + _QUERIES * _ERROR_FLOOR)
