"""A value function for the part of the return that a model has not yet credited.

A model that credits what a step yields now, and not what it costs later, makes a discounting agent
short-sighted. With V(s') - V(s) added to each reward, the expected future reward is about 0, so the
discount stops mattering (Arjona-Medina et al. 2019).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rudder_gym.core.predictor import Predictor
from rudder_gym.data.sampling import FOLDS
from rudder_gym.encoding.encoded import EncodedEpisode, StepBatch

_MAX_ROWS = 6000
"""The regression samples about this many steps, equally from each episode."""
_MAX_COLUMNS = 128
"""Of the observation's features, it reads this many with the largest variance."""
_RANDOM_FEATURES = 64
_INPUTS = (1, 2, 3, _MAX_COLUMNS)
"""Equal shares of the random ReLU features read 1, 2, 3 or all of the features."""
_CLIP = 6.0
"""Features are clipped to this many standard deviations, since agents leave the data."""
_PENALTIES = (1e3, 1.0, 1e-1, 1e-2, 1e-3, 1e-4)
"""Ridge penalties per row, from one that leaves only the time to almost none."""
_SIGNIFICANT_T = 2.0
"""The state is read only if it beats the time alone by this many standard errors, or else its
weights would just add noise to every reward."""


@dataclass(frozen=True, eq=False)
class ValuePredictor(Predictor):
    """V(s, t) = phi(s) @ (weights[0] + weights[1] * time), with the time scaled to [-1, 1].

    Attributes:
        columns: (K,) the observation features that it reads.
        mean: (K,) theirs.
        std: (K,) their standard deviations.
        hidden: (K + 1, 64) the biases and weights of the random ReLU features.
        horizon: The mean length of an episode.
        weights: (2, 1 + K + 64).
    """

    reads_actions = False
    columns: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    hidden: np.ndarray
    horizon: float
    weights: np.ndarray

    def start(self) -> np.ndarray:
        return np.zeros(1)

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        return states + 1, self._values(steps.next_observations, states[:, 0] + 1)

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return self._values(episode.observations[1:], np.arange(1, len(episode) + 1))

    def basis(self, observations: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(N, 2 (1 + K + 64)) phi(s) and phi(s) * time, after `times` (N,) steps."""
        scaled = np.clip((observations[:, self.columns] - self.mean) / self.std, -_CLIP, _CLIP)
        linear = np.column_stack([np.ones(len(scaled)), scaled])
        phi = np.hstack([linear, np.maximum(linear @ self.hidden, 0)])
        return np.hstack([phi, phi * (2 * np.minimum(times / self.horizon, 2) - 1)[:, None]])

    def _values(self, observations: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self.basis(observations, times) @ self.weights.ravel()


def fit_value(
    episodes: Sequence[EncodedEpisode], credits: Sequence[np.ndarray], seed: int
) -> ValuePredictor:
    """Regress each episode's return, less its `credits` (T,) so far, on the state and the time."""
    rng, count = np.random.default_rng(seed), max(2, _MAX_ROWS // len(episodes))
    times = [1 + rng.permutation(len(episode) - 1)[:count] for episode in episodes]
    seen = np.concatenate([e.observations[t] for e, t in zip(episodes, times, strict=True)])
    to_go = [e.total_reward - c[t - 1] for e, c, t in zip(episodes, credits, times, strict=True)]
    unfitted = _random_basis(seen, float(np.mean(list(map(len, episodes)))), seed)
    rows = unfitted.basis(seen, np.concatenate(times))
    owners = np.repeat(np.arange(len(episodes)), list(map(len, times)))
    is_free = np.arange(rows.shape[1]) % (rows.shape[1] // 2) == 0  # the constant and the time
    weights = _ridge(rows, np.concatenate(to_go), owners, is_free)
    return replace(unfitted, weights=weights.reshape(2, -1))


def _random_basis(seen: np.ndarray, horizon: float, seed: int) -> ValuePredictor:
    rng, std = np.random.default_rng(seed), seen.std(axis=0, dtype=np.float64)
    columns = np.sort(np.argsort(-std, kind="stable")[: min(_MAX_COLUMNS, np.sum(std > 1e-6))])
    # A rare flag would otherwise become a large number.
    std = np.maximum(std, np.ptp(seen, axis=0) / _CLIP)[columns]
    inputs = np.minimum(np.resize(_INPUTS, _RANDOM_FEATURES), max(len(columns), 1))
    is_read = rng.random((len(columns), _RANDOM_FEATURES)).argsort(axis=0) < inputs
    hidden = rng.normal(size=(1 + len(columns), _RANDOM_FEATURES))
    hidden[1:] *= is_read / np.sqrt(inputs)
    mean = seen.mean(axis=0, dtype=np.float64)[columns]
    return ValuePredictor(columns, mean, std, hidden, horizon, np.zeros(0))


def _ridge(
    rows: np.ndarray, targets: np.ndarray, owners: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """Ridge regression with a cross-validated penalty. `owners` (N,) are the rows' episodes."""
    fold = owners % FOLDS  # the steps of one episode share their noise
    parts = [(rows[fold == index], targets[fold == index]) for index in range(FOLDS)]
    grams, moments = np.array([x.T @ x for x, _ in parts]), np.array([y @ x for x, y in parts])
    gram, moment = grams.sum(axis=0), moments.sum(axis=0)
    penalties = [np.diag(len(rows) * np.where(is_free, 1e-9, each)) for each in _PENALTIES]

    def held_out_errors(penalty: np.ndarray) -> np.ndarray:
        weights = np.linalg.solve(gram - grams + penalty, (moment - moments)[..., None])[..., 0]
        predictions = (rows @ weights.T)[np.arange(len(rows)), fold]
        return np.bincount(owners, (predictions - targets) ** 2)

    errors = np.array(list(map(held_out_errors, penalties)))
    best = errors.sum(axis=1).argmin()
    gains = errors[0] - errors[best]
    is_earned = gains.mean() > _SIGNIFICANT_T * gains.std() / np.sqrt(len(gains))
    return np.linalg.solve(gram + penalties[best if is_earned else 0], moment)
