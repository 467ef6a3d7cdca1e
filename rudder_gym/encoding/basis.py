"""A random basis for regressions on the observation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

_MAX_COLUMNS = 128
"""Of the observation's features, the basis reads this many with the largest variance."""
_RANDOM_FEATURES = 64
_INPUTS = (1, 2, 3, _MAX_COLUMNS)
"""Equal shares of the random ReLU features read 1, 2, 3 or all of the features."""
_CLIP = 6.0
"""Features are clipped to this many standard deviations, since agents leave the data."""


@dataclass(frozen=True, eq=False)
class RandomBasis:
    """phi(s): a constant, the standardised observation, and centred random ReLU features.

    Attributes:
        columns: (K,) the observation features that it reads.
        mean: (K,) theirs.
        std: (K,) their standard deviations.
        hidden: (1 + K, H) the biases and weights of the ReLU features.
        hidden_mean: (H,) theirs.
    """

    columns: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    hidden: np.ndarray
    hidden_mean: np.ndarray

    @classmethod
    def fit(cls, seen: np.ndarray, seed: int) -> RandomBasis:
        """A basis for observations like those `seen` (N, D)."""
        rng, std = np.random.default_rng(seed), seen.std(axis=0, dtype=np.float64)
        count = min(_MAX_COLUMNS, int(np.sum(std > 1e-6)))
        columns = np.sort(np.argsort(-std, kind="stable")[:count])
        # A rare flag would otherwise become a large number.
        std = np.maximum(std, np.ptp(seen, axis=0) / _CLIP)[columns]
        inputs = np.minimum(np.resize(_INPUTS, _RANDOM_FEATURES), max(count, 1))
        is_read = rng.random((count, _RANDOM_FEATURES)).argsort(axis=0) < inputs
        hidden = rng.normal(size=(1 + count, _RANDOM_FEATURES))
        hidden[1:] *= is_read / np.sqrt(inputs)
        mean = seen.mean(axis=0, dtype=np.float64)[columns]
        uncentred = cls(columns, mean, std, hidden, np.zeros(_RANDOM_FEATURES))
        return replace(uncentred, hidden_mean=uncentred(seen)[:, 1 + count :].mean(axis=0))

    @property
    def kinds(self) -> np.ndarray:
        """For each basis function, 0 if it is the constant, 1 if it is linear, or 2."""
        return np.repeat([0, 1, 2], [1, len(self.columns), len(self.hidden_mean)])

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """(N, D) -> (N, 1 + K + H)."""
        linear = np.ones((len(observations), len(self.hidden)))
        linear[:, 1:] = ((observations[:, self.columns] - self.mean) / self.std).clip(-_CLIP, _CLIP)
        return np.hstack([linear, np.maximum(linear @ self.hidden, 0) - self.hidden_mean])
