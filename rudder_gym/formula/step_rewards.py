"""Regresses each step's reward on that step and on earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rudder_gym.data.episodes import all_equal
from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.formula import terms as tables
from rudder_gym.formula.formula import Formula
from rudder_gym.formula.selection import EXACT, Selection, standardised
from rudder_gym.formula.step_features import ONE, StepFeatures, joined

MAX_LAG = 64
"""The longest lag that is searched for, in steps."""
_SAMPLED_ROWS = 2048
"""Terms are selected on this many random steps. Their weights are then fitted on all steps."""
_MAX_TERMS = 800
"""Candidate terms at each lag, shortest description first. Their extensions add half as many."""
_MAX_NUMBERS = 2**22
"""The latest episodes are used, up to about this many float64 feature values (32 MiB)."""
_MAX_LAGS_TRIED = 3
"""A formula has at most this many different lags besides 0."""
_MIN_LAG_GAIN = 0.02
_LAG_ERROR_RATIO = 0.1
"""Lags must explain 2% more of the variance, or cut the error to a tenth. A smaller gain may only
make up for an imperfect formula of a reward that is on time."""


@dataclass(frozen=True, eq=False)
class LaggedFormula:
    """A step's reward as a `formula`, each of whose terms comes its `lags` (M,) steps late."""

    formula: Formula
    lags: np.ndarray

    def earned(self, episode: EncodedEpisode) -> np.ndarray:
        """What each step earns through each term, (T, M)."""
        return self.formula.earned(episode.steps(), np.arange(len(episode)))

    def expected(self, episode: EncodedEpisode) -> tuple[np.ndarray, float]:
        """The reward that is due on each step, (T,), and what would be due after the last."""
        times = np.arange(len(episode))[:, None] + self.lags
        due = np.bincount(times.ravel(), self.earned(episode).ravel(), len(episode))
        return due[: len(episode)], float(due[len(episode) :].sum())

    def to_state(self) -> dict[str, Any]:
        """The formula as plain values and arrays."""
        return {"formula": self.formula.to_state(), "lags": self.lags}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> LaggedFormula:
        """The inverse of `to_state`."""
        return cls(Formula.from_state(state["formula"]), state["lags"])


class RewardRegression:
    """Every reward but an episode's last as a row of a sparse regression.

    Args:
        episodes: At least one has two steps. The latest are used, as many as memory allows.
        features: Features without history.
        paid_only: Leave out the steps that paid nothing.
    """

    def __init__(
        self, episodes: Sequence[EncodedEpisode], features: StepFeatures, paid_only: bool = False
    ) -> None:
        numbers = np.cumsum([len(episode) for episode in episodes[::-1]]) * len(features.costs)
        paid = [index for index, episode in enumerate(episodes) if episode.rewards[:-1].any()]
        count = 1 + int(np.searchsorted(numbers, _MAX_NUMBERS))
        steps, self._times = joined(episodes[: paid[-1] + 1][-count:])
        self._features, self._rows = features, features.of(steps, self._times)
        self._rewards = steps.rewards
        self._counted = ~(steps.terminated | steps.truncated) & (
            (steps.rewards != 0) | (not paid_only)
        )
        self._sample = self._sampled_rows()
        changes = tables.potentials(features)
        changes = changes[changes[:, 0] == tables.CHANGE]
        pool = np.concatenate([tables.step_terms(features), changes])
        self._pool = tables.cheapest(pool, features, _MAX_TERMS)
        self._terms, self._lags = np.zeros((0, 5), int), np.zeros(0, int)
        self._selection: Selection | None = None
        if not all_equal(self._rewards[self._sample]):
            self._selection = Selection(self._rewards[self._sample])
            self._offer(self._selection, self._pool, 0)
        self.on_time, self.error = self._formula()
        self.variance = float(self._rewards[self._counted].var())

    def with_lags(self) -> tuple[LaggedFormula, float] | None:
        """A formula with lags and its mean squared error, if it is clearly the better one."""
        if self._selection is None or self.error <= EXACT * self.variance:
            return None
        sources = self._sampled_rows(by_reward=False)
        values = standardised(tables.step_values(self._pool, self._features, self._rows[sources]))
        lags = np.arange(1, min(MAX_LAG, self._times.max() - 1) + 1)
        later = np.minimum(sources[:, None] + lags, len(self._times) - 1)
        is_inside = (self._times[later] == self._times[sources, None] + lags) & self._counted[later]
        formula, error, tried = self.on_time, self.error, np.zeros(len(lags), bool)
        for search in range(_MAX_LAGS_TRIED if len(lags) else 0):
            # Search the raw rewards first: if the state is autocorrelated, on-time terms absorb
            # part of a lagged reward, which hides its lag in the residual.
            target = self._rewards - (self._predicted(formula) if search else 0)
            target = (target[later] - target[self._counted].mean()) * is_inside
            shares = (values.T @ standardised(target)) ** 2
            evidence = shares * is_inside.sum(axis=0) / 2 - self._costs(self._pool, lags[:, None]).T
            best = int(np.where(tried, -np.inf, evidence.max(axis=0)).argmax())
            if evidence[:, best].max() > 0 and not tried[best] and error > EXACT * self.variance:
                tried[best] = True
                self._offer(self._selection, self._pool, lags[best])
                formula, error = self._formula()
        is_large_gain = self.error - error > _MIN_LAG_GAIN * self.variance
        is_clear = is_large_gain or error < _LAG_ERROR_RATIO * self.error - EXACT * self.variance
        return (formula, error) if is_clear and formula.lags.any() else None

    def _sampled_rows(self, by_reward: bool = True) -> np.ndarray:
        """Rows at random, but with up to 256 whose reward is not the median if `by_reward`."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self._counted))
        off_median = rows[self._rewards[rows] != np.median(self._rewards[rows])]
        return np.union1d(rows[:_SAMPLED_ROWS], off_median[: _SAMPLED_ROWS // 8 * by_reward])

    def _costs(self, terms: np.ndarray, lags: Any) -> np.ndarray:
        # Rows of one episode are not independent, so every term costs 3 nats more.
        return tables.costs(terms, self._features) + 3 + np.log(MAX_LAG) * (lags > 0)

    def _values(self, terms: np.ndarray, lag: int, rows: np.ndarray) -> np.ndarray:
        values = tables.step_values(terms, self._features, self._rows[np.maximum(rows - lag, 0)])
        return values * (self._times[rows] >= lag)[:, None]

    def _offer(self, selection: Selection, terms: np.ndarray, lag: int) -> None:
        """Offer `terms` at `lag`, and then those that were chosen times another feature."""
        for _ in range(2):
            selection.offer(self._values(terms, lag, self._sample), self._costs(terms, lag))
            self._terms = np.vstack([self._terms, terms])
            self._lags = np.append(self._lags, np.full(len(terms), lag))
            parents = self._terms[[i for i in selection.chosen if self._lags[i] == lag]]
            terms = tables.extensions(parents, self._features)
            terms = tables.cheapest(terms, self._features, _MAX_TERMS // 2)
            if not len(terms) or selection.unexplained <= EXACT:
                break

    def _columns(self, terms: np.ndarray, lags: np.ndarray) -> np.ndarray:
        columns, rows = np.empty((len(self._rows), len(terms))), np.arange(len(self._rows))
        for lag in set(lags.tolist()):
            columns[:, lags == lag] = self._values(terms[lags == lag], lag, rows)
        return columns

    def _predicted(self, lagged: LaggedFormula) -> np.ndarray:
        return self._columns(lagged.formula.terms, lagged.lags) @ lagged.formula.weights

    def _formula(self) -> tuple[LaggedFormula, float]:
        """The chosen terms and a constant, weighted on all rows, and their mean squared error."""
        chosen = self._selection.chosen if self._selection else []
        terms = np.vstack([self._terms[chosen], tables.products(ONE, ONE)])
        lags = np.append(self._lags[chosen], 0)
        columns, rewards = self._columns(terms, lags)[self._counted], self._rewards[self._counted]
        scale = np.abs(columns).max(axis=0) + 1e-300
        weights = np.linalg.lstsq(columns / scale, rewards, rcond=None)[0] / scale
        error = float(np.mean((columns @ weights - rewards) ** 2))
        return LaggedFormula(Formula(self._features, terms, weights), lags), error
