"""State value functions by ridge regression, and their link to win-or-lose outcomes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import expit

from rudder_gym.core.predictor import Predictor
from rudder_gym.data.sampling import FOLDS
from rudder_gym.encoding.basis import RandomBasis
from rudder_gym.encoding.encoded import EncodedEpisode, StepBatch

_MAX_ROWS = 6000
"""The regression samples about this many steps, equally from each episode."""
_PENALTIES = (1e3, 1.0, 1e-1, 1e-2, 1e-3, 1e-4)
"""Ridge penalties per row, from one that leaves only the time. They fall while the error does."""
_SIGNIFICANT_T = 2.0
"""The state is read only if it beats the time alone by this many standard errors, or else its
weights would just add noise to every reward."""


class Link(NamedTuple):
    """Maps a linear prediction of the return to `low + (high - low) * probability of high`."""

    low: float
    high: float
    slope: float
    intercept: float

    @classmethod
    def fit(cls, predictions: np.ndarray, returns: np.ndarray) -> Link | None:
        """Platt scaling of held-out `predictions` (N,). None unless `returns` take two values."""
        if len(outcomes := np.unique(returns)) != 2:
            return None
        low, high = outcomes.tolist()
        inputs = np.column_stack([(predictions - low) / (high - low), np.ones(len(returns))])
        wins = returns == high

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits = inputs @ weights
            # The prior keeps the weights finite if the outcomes can be separated.
            total = np.sum(np.logaddexp(0, logits) - wins * logits) + weights @ weights / 200
            return total, (expit(logits) - wins) @ inputs + weights / 100

        return cls(low, high, *minimize(loss, np.zeros(2), jac=True).x.tolist())

    def __call__(self, predictions: np.ndarray) -> np.ndarray:
        span = self.high - self.low
        return self.low + span * expit(
            self.slope * (predictions - self.low) / span + self.intercept
        )


@dataclass(frozen=True, eq=False)
class ValuePredictor(Predictor):
    """V(s, t) = phi(s) @ (weights[0] + weights[1] * time), with the time scaled to [-1, 1].

    Attributes:
        basis: phi.
        horizon: The mean length of an episode.
        weights: (2, the size of the basis).
        link: If there is one, it is applied to V.
    """

    reads_actions = False
    basis: RandomBasis
    horizon: float
    weights: np.ndarray
    link: Link | None = None

    def start(self) -> np.ndarray:
        return np.zeros(1)

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        return states + 1, self._values(steps.next_observations, states[:, 0] + 1)

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return self._values(episode.observations[1:], np.arange(1, len(episode) + 1))

    def to_state(self) -> dict[str, Any]:
        return vars(self) | {"basis": vars(self.basis)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> ValuePredictor:
        """The inverse of `to_state`."""
        link = state["link"] and Link(*state["link"])
        return cls(RandomBasis(**state["basis"]), state["horizon"], state["weights"], link)

    def _values(self, observations: np.ndarray, times: np.ndarray) -> np.ndarray:
        level, trend = self.weights @ self.basis(observations).T
        values = level + trend * _scaled(times, self.horizon)
        return self.link(values) if self.link else values


class ValueFit(NamedTuple):
    """A linear value function, the `link` for credit plus value, and whether it `reads_state`."""

    predictor: ValuePredictor
    link: Link | None
    reads_state: bool


def fit_value(
    episodes: Sequence[EncodedEpisode], credits: Sequence[np.ndarray], seed: int
) -> ValueFit:
    """Regress each episode's return, less its `credits` (T,) so far, on the state and the time."""
    rng, count = np.random.default_rng(seed), max(1, _MAX_ROWS // len(episodes))
    # The last observation may show the outcome, which no earlier one does.
    times = [1 + rng.permutation(max(len(episode) - 1, 1))[:count] for episode in episodes]
    owners = np.repeat(np.arange(len(episodes)), list(map(len, times)))
    seen = np.concatenate([e.observations[t] for e, t in zip(episodes, times, strict=True)])
    credited = np.concatenate([c[t - 1] for c, t in zip(credits, times, strict=True)])
    returns = np.array([episode.total_reward for episode in episodes])[owners]

    basis, horizon = RandomBasis.fit(seen, seed), float(np.mean(list(map(len, episodes))))
    phi = basis(seen)
    rows = np.hstack([phi, phi * _scaled(np.concatenate(times), horizon)[:, None]])
    is_free = np.tile(basis.kinds == 0, 2)
    weights, held_out, reads_state = _ridge(rows, returns - credited, owners, is_free)
    predictor = ValuePredictor(basis, horizon, weights.reshape(2, -1))
    return ValueFit(predictor, Link.fit(credited + held_out, returns), reads_state)


def _scaled(times: np.ndarray, horizon: float) -> np.ndarray:
    return 2 * np.minimum(times / horizon, 2) - 1


def _ridge(
    rows: np.ndarray, targets: np.ndarray, owners: np.ndarray, is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Ridge regression with a cross-validated penalty. `owners` (N,) are the rows' episodes.

    Returns the weights, the out-of-fold predictions, and whether the penalised columns are used.
    """
    fold = owners % FOLDS  # the steps of one episode share their noise
    parts = [(rows[fold == index], targets[fold == index]) for index in range(FOLDS)]
    grams, moments = np.array([x.T @ x for x, _ in parts]), np.array([y @ x for x, y in parts])
    gram, moment = grams.sum(axis=0), moments.sum(axis=0)

    def solved(gram: np.ndarray, moment: np.ndarray, penalty: float) -> np.ndarray:
        ridge = np.diag(len(rows) * np.where(is_free, 1e-9, penalty))
        return cho_solve(cho_factor(gram + ridge, check_finite=False), moment, check_finite=False)

    def out_of_fold(penalty: float) -> np.ndarray:
        others = zip(gram - grams, moment - moments, strict=True)
        weights = np.array([solved(*each, penalty) for each in others])
        return (rows @ weights.T)[np.arange(len(rows)), fold]

    predictions: list[np.ndarray] = []
    errors: list[np.ndarray] = []
    for found in map(out_of_fold, _PENALTIES):
        by_episode = np.bincount(owners, (found - targets) ** 2)
        if errors and by_episode.sum() >= errors[-1].sum():
            break
        predictions.append(found)
        errors.append(by_episode)
    gains, best = errors[0] - errors[-1], len(errors) - 1
    best *= bool(gains.mean() > _SIGNIFICANT_T * gains.std() / np.sqrt(len(gains)))
    return solved(gram, moment, _PENALTIES[best]), predictions[best], best > 0
