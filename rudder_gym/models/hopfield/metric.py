"""Learns which features make two patterns similar."""

import numpy as np
import torch

from rudder_gym.models.hopfield.retrieval import retrieve

_QUERIES, _STORED = 128, 512
_LEARNING_RATE = 0.15
_LARGEST_WEIGHT = 3.5
_SPARSITY = 0.002  # how strongly weights are pulled to 0


class Metric:
    """Learns a weight for each feature, by retrieving each query's target from other episodes.

    Args:
        weights: (P,) positive weights to start from.
        device: The torch device to train on.
    """

    def __init__(self, weights: np.ndarray, device: str) -> None:
        self._device = device
        self._logs = torch.tensor(np.log(weights), dtype=torch.float32, device=device)
        self._ceiling = self._logs.clamp(min=np.log(_LARGEST_WEIGHT))
        self._optimizer = torch.optim.Adam(
            [self._logs.requires_grad_()], _LEARNING_RATE, (0.8, 0.95)
        )

    def train(
        self, patterns: np.ndarray, targets: np.ndarray, episodes: np.ndarray, updates: int
    ) -> np.ndarray:
        """The weights after more training on `patterns` (N, P), `targets` and `episodes` (N,)."""
        targets = ((targets - targets.mean()) / (targets.std() or 1.0)).astype(np.float32)
        visited = []
        for rows in torch.randint(len(patterns), (updates, _QUERIES + _STORED)).numpy():
            batch, wanted, owners = (
                torch.from_numpy(array[rows]).to(self._device)
                for array in (patterns, targets, episodes)
            )
            weights = self._logs.exp()
            keys, asked, stored = batch * weights, slice(_QUERIES), slice(_QUERIES, None)
            found = retrieve(
                keys[asked], keys[stored], wanted[stored], owners[asked], owners[stored]
            )
            error = (found - wanted[asked]).square().mean()
            self._optimizer.zero_grad()
            ((error + 1e-3).log() + _SPARSITY * weights.log1p().sum()).backward()
            self._optimizer.step()
            self._logs.detach().clamp_(max=self._ceiling)
            visited.append(self._logs.detach().clone())
        # The mean of the last steps is steadier than the last one.
        return (
            torch.stack(visited[-updates // 3 :]).mean(dim=0).exp().cpu().numpy().astype(np.float64)
        )
