"""The return as a dense regression on sums over the steps, in closed form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.progress import progress
from rudder_gym.core.predictor import Predictor
from rudder_gym.data.sampling import spread_over_returns
from rudder_gym.encoding.basis import RandomBasis
from rudder_gym.encoding.encoded import EncodedEpisode, StepBatch
from rudder_gym.models.additive.ridge import Ridge, fit_ridge, refit_ridge

_FOURIER_FEATURES = ((1, 48), (2, 96), (None, 112))
"""Groups of random Fourier features: (inputs that each reads, count). None means all inputs."""
_MIN_STD = 0.1
"""Frequencies are divided by max(std, this), or a near-constant input would fit only noise."""
_MAX_ACTIONS = 32
"""Of the action's features, this many with the largest variance are multiplied by the basis."""
_MAX_NUMBERS = 2**24
"""Episodes times features. Of more episodes, a fit takes those at evenly spaced returns."""
_SAMPLED_STEPS = 8192
"""Means and deviations are taken over about this many steps."""
_BLOCK_STEPS = 256
"""Features are computed for this many steps at once, which fit the processor's cache."""


@dataclass(frozen=True, eq=False)
class RegressionPredictor(Predictor):
    """Predicts `phi(s_0) @ initial` plus a sum over steps. With x = [s, a], a step earns

        constant + [x, x², cos(x @ frequencies + phases)] @ weights
        + phi(s) @ by_action @ (a - action_mean) + (phi(s') - phi(s)) @ change

    Attributes:
        basis: phi.
        action_columns: The features of the action that `by_action` and `action_mean` are for.
        prior: That of the ridge regression on the `sums`.
        kept_sums: Those of the last refit, by a hash of their episodes. Files leave them out.
    """

    frequencies: np.ndarray
    phases: np.ndarray
    basis: RandomBasis
    action_columns: np.ndarray
    action_mean: np.ndarray
    weights: np.ndarray
    by_action: np.ndarray
    change: np.ndarray
    initial: np.ndarray
    constant: float
    prior: np.ndarray
    kept_sums: Mapping[int, np.ndarray] = field(default_factory=dict)

    def start(self) -> np.ndarray:
        return np.array([0.0, 1.0])  # [the credit so far, whether the first step is still to come]

    def advance(self, states: np.ndarray, steps: StepBatch) -> tuple[np.ndarray, np.ndarray]:
        totals = states[:, 0] + self._earned(steps, states[:, 1])
        return np.column_stack([totals, np.zeros(len(totals))]), totals

    def predict(self, episode: EncodedEpisode) -> np.ndarray:
        return self.predict_all([episode])[0]

    def predict_all(self, episodes: Sequence[EncodedEpisode]) -> list[np.ndarray]:
        curves: list[np.ndarray] = []
        for run in trees.runs(lengths := list(map(len, episodes)), _BLOCK_STEPS):
            steps = StepBatch(
                *map(np.concatenate, zip(*(e.steps() for e in episodes[run]), strict=True))
            )
            is_first = np.concatenate([np.arange(length) == 0 for length in lengths[run]])
            earned = [self._earned(steps.rows(rows), is_first[rows]) for rows in _blocks(is_first)]
            curves += map(np.cumsum, np.split(np.concatenate(earned), np.cumsum(lengths[run])[:-1]))
        return curves

    def sums(self, episode: EncodedEpisode) -> np.ndarray:
        """What `weights`, `by_action`, `change` and `initial` multiply in a whole episode."""
        seen, actions, own, joint = episode.observations[:-1], episode.actions, 0, 0
        for rows in _blocks(episode):
            own += self._fourier(seen[rows], actions[rows], np.float32).sum(0, np.float64)
            joint += self.basis(seen[rows]).T @ self._centred(actions[rows])
        first, last = self.basis(episode.observations[[0, -1]])
        return np.concatenate([own, np.ravel(joint), last - first, first])

    def to_state(self) -> dict[str, Any]:
        state = vars(self) | {"basis": vars(self.basis)}
        del state["kept_sums"]
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> RegressionPredictor:
        """The inverse of `to_state`."""
        return replace(cls(**state), basis=RandomBasis(**state["basis"]))

    def _earned(self, steps: StepBatch, is_first: np.ndarray) -> np.ndarray:
        both = self.basis(np.concatenate([steps.observations, steps.next_observations]))
        now, then = both[: len(is_first)], both[len(is_first) :]
        return (
            self.constant
            + self._fourier(steps.observations, steps.actions, np.float64) @ self.weights
            + np.sum(now @ self.by_action * self._centred(steps.actions), axis=1)
            + (then - now) @ self.change
            + is_first * (now @ self.initial)
        )

    def _fourier(self, observations: np.ndarray, actions: np.ndarray, dtype: type) -> np.ndarray:
        x: np.ndarray = np.concatenate([observations, actions], axis=1, dtype=dtype)
        # Numpy vectorises the cosine only in single precision.
        waves = np.cos(x @ self.frequencies + self.phases, dtype=np.float32)
        return np.concatenate([x, x * x, waves], axis=1)

    def _centred(self, actions: np.ndarray) -> np.ndarray:
        return actions[:, self.action_columns] - self.action_mean


def fit_regression(episodes: Sequence[EncodedEpisode], seed: int) -> RegressionPredictor:
    """Regress each episode's return on its sums, with a prior variance for each kind of term."""
    unfitted = _random_features(episodes, seed)
    kinds, actions = unfitted.basis.kinds, len(unfitted.action_columns)
    sizes = [episodes[0].observations.shape[1], episodes[0].actions.shape[1]] * 2
    sizes += [count for _, count in _FOURIER_FEATURES]
    own, step = np.repeat(np.arange(len(sizes)), sizes), len(sizes)
    parts = [own, step + kinds.repeat(actions), 2 * step + kinds, np.full(len(kinds), 3 * step)]
    groups = np.concatenate(parts)

    chosen, scale = _chosen(episodes, len(groups))
    sums = np.array(list(map(unfitted.sums, progress(chosen, "fitting the additive model"))))
    ridge = fit_ridge(sums, _returns(chosen) / scale, groups, _unpenalised(chosen))
    return _with_weights(unfitted, ridge, scale)


def refit_regression(
    old: RegressionPredictor, episodes: Sequence[EncodedEpisode]
) -> RegressionPredictor:
    """New weights for the features and prior of `old`. Only episodes new to it are summed."""
    chosen, scale = _chosen(episodes, len(old.prior))
    keys = [hash((e.observations.tobytes(), e.actions.tobytes())) for e in chosen]
    kept = {
        key: old.kept_sums[key] if key in old.kept_sums else old.sums(episode)
        for key, episode in zip(keys, chosen, strict=True)
    }
    sums = np.array([kept[key] for key in keys])
    ridge = refit_ridge(sums, _returns(chosen) / scale, old.prior, _unpenalised(chosen))
    return replace(_with_weights(old, ridge, scale), kept_sums=kept)


def _chosen(episodes: Sequence[EncodedEpisode], width: int) -> tuple[list[EncodedEpisode], float]:
    """The episodes to fit `width` weights on, and the scale of the returns."""
    returns = _returns(episodes)
    picks = np.sort(spread_over_returns(returns, min(len(returns), _MAX_NUMBERS // width)))
    return [episodes[index] for index in picks], np.abs(returns).max()


def _returns(episodes: Sequence[EncodedEpisode]) -> np.ndarray:
    return np.array([episode.total_reward for episode in episodes])


def _unpenalised(episodes: Sequence[EncodedEpisode]) -> np.ndarray:
    """(N, 2) the length and a constant. With equal lengths, the mean return is paid evenly."""
    lengths = np.array([len(episode) for episode in episodes])
    return np.column_stack([lengths, np.full(len(lengths), float(np.ptp(lengths) > 0))])


def _with_weights(features: RegressionPredictor, ridge: Ridge, scale: float) -> RegressionPredictor:
    size, actions = len(features.basis.kinds), len(features.action_columns)
    weights, by_action, change, initial = np.split(
        scale * ridge.weights, [-size * (actions + 2), -size * 2, -size]
    )
    initial[0] = scale * ridge.slopes[1]
    return replace(
        features,
        weights=weights,
        by_action=by_action.reshape(size, actions),
        change=change,
        initial=initial,
        constant=float(scale * ridge.slopes[0]),
        prior=ridge.prior,
    )


def _random_features(episodes: Sequence[EncodedEpisode], seed: int) -> RegressionPredictor:
    """A predictor that has its features, and no weights."""
    rng, share = np.random.default_rng(seed), _SAMPLED_STEPS // len(episodes) + 1
    picks = [(episode, rng.permutation(len(episode))[:share]) for episode in episodes]
    seen = np.concatenate([episode.observations[rows] for episode, rows in picks])
    actions = np.concatenate([episode.actions[rows] for episode, rows in picks])
    stds = np.append(seen.std(axis=0), actions.std(axis=0))

    rng, blocks = np.random.default_rng(seed), []  # a refit on more episodes draws the same ones
    for inputs, count in _FOURIER_FEATURES:
        inputs = min(inputs or len(stds), len(stds))
        is_read = rng.random((len(stds), count)).argsort(axis=0) < inputs
        blocks.append(is_read * rng.normal(size=is_read.shape) / np.sqrt(inputs))
    frequencies = (np.hstack(blocks) / np.maximum(stds, _MIN_STD)[:, None]).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, frequencies.shape[1]).astype(np.float32)
    columns = np.sort(np.argsort(-actions.std(axis=0), kind="stable")[:_MAX_ACTIONS])
    features = frequencies, phases, RandomBasis.fit(seen, seed), columns
    none = np.zeros(0)
    action_mean = actions.mean(axis=0)[columns]
    return RegressionPredictor(*features, action_mean, none, none, none, none, 0, none)


def _blocks(steps: Sized) -> list[slice]:
    return [slice(start, start + _BLOCK_STEPS) for start in range(0, len(steps), _BLOCK_STEPS)]
