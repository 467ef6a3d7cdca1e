"""Picks the few columns of a wide matrix that explain a target.

By minimum description length: a subset scores its gain in log-likelihood, minus the description
lengths of its columns (their `costs`), both in nats.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

EXACT = 1e-6
"""A fit is exact if 1 - R^2 is at most this. As a floor, it keeps the log-likelihood finite."""

_COLLINEAR = 2e-5
"""A column is collinear if the chosen ones leave less of its variance: float32 rounding."""
_MAX_COLUMNS = 32
_ROWS_PER_COLUMN = 3
"""Choose at most min(32, N / 3) columns for N rows."""
_LOOK_AHEAD = 6
"""Forward selection tries this many columns past the best score, as some only help jointly."""
_MAX_ROUNDS = 4
"""Rounds of forward selection, backward elimination and swaps after each offer."""
_MIN_SUPPORT = 4.0
"""The effective number of episodes in which a column must help. Fewer are matched by chance."""
_MIN_GAIN = 1.01
"""The factor by which each column must raise the estimated correlation with true rewards."""


def standardised(columns: np.ndarray) -> np.ndarray:
    """`columns` (N, P) centred and of length 1, in float32. Constant ones become 0."""
    means = columns.mean(axis=0)
    centred = columns - means
    lengths = np.sqrt(np.einsum("np,np->p", centred, centred))
    varies = lengths > 1e-6 * np.abs(means) * np.sqrt(len(columns))
    centred *= varies / np.where(varies, lengths, 1)
    return centred.astype(np.float32)


def well_timed(
    sums: np.ndarray, returns: np.ndarray, step_covariance: np.ndarray, costs: np.ndarray
) -> list[int]:
    """The columns whose per-step values are likely to correlate best with the true rewards.

    Large terms can cancel to fit the returns: items collected = appeared - left the screen - still
    shown. Such terms vary much on single steps and explain little. If steps are independent, the
    correlation is proportional to explained variance / standard deviation of the per-step values,
    which forward selection maximises here.

    Args:
        sums: (N, P) each term's sum over each episode, centred.
        returns: (N,) centred.
        step_covariance: (P, P) of the terms' values on a step, times the mean episode length.
        costs: (P,) the log-likelihood in nats that a term must gain, unless it is the first.
    """
    kept: list[int] = []
    best, best_merit, before = kept, 0.0, np.zeros(len(returns))
    while True:
        options = []
        for column in np.setdiff1d(range(len(costs)), kept).tolist():
            trial = [*kept, column]
            weights = np.linalg.lstsq(sums[:, trial], returns, None)[0]
            after = sums[:, trial] @ weights
            gains = (after - before) * (returns - before)
            is_supported = gains.sum() ** 2 > _MIN_SUPPORT * (gains**2).sum()
            left = np.var(returns - after) * np.exp(2 * costs[column] / len(returns))
            if not kept or (is_supported and left < np.var(returns - before)):
                paid = max(weights @ step_covariance[np.ix_(trial, trial)] @ weights, after.var())
                options.append((after.var() / (np.sqrt(paid) or 1.0), trial, after))
        if not options:
            return best
        merit, kept, before = max(options, key=lambda option: option[0])
        if merit > best_merit * _MIN_GAIN ** (len(kept) - len(best)):
            best, best_merit = kept, merit


class Selection:
    """Orthogonal least squares, with backward elimination and swaps. It always fits an intercept.

    Args:
        target: (N,), not constant.

    Attributes:
        chosen: Indices of the chosen columns, counted in the order in which they were offered.
        costs: The description length of every column, in nats.
    """

    def __init__(self, target: np.ndarray) -> None:
        self._target = target - target.mean()
        self._target /= np.linalg.norm(self._target)
        self._columns = np.zeros((0, len(target)), np.float32)  # one in each row
        self.costs = np.zeros(0)
        self.chosen: list[int] = []
        self._last_replacements: tuple[tuple[int, ...], np.ndarray] = (), np.zeros(0)

    @property
    def unexplained(self) -> float:
        """The share of the target's variance that the chosen columns leave."""
        residual = self._residual(self.basis)
        return float(residual @ residual)

    @property
    def basis(self) -> np.ndarray:
        """Orthonormal rows (K, N) that span the chosen columns."""
        return self._basis(self.chosen)

    def offer(self, columns: np.ndarray, costs: np.ndarray) -> None:
        """Add candidate `columns` (N, P) with their `costs` (P,), and choose again."""
        self._columns = np.concatenate([self._columns, standardised(columns).T])
        self.costs = np.append(self.costs, costs)
        for _ in range(_MAX_ROUNDS):
            found = self._swapped(self._pruned(self._grown(self.chosen)))
            if self._score(found) <= self._score(self.chosen) + 1e-6:
                break
            self.chosen = found

    def best_alone(self, count: int) -> np.ndarray:
        """The `count` columns that score best on their own."""
        scores = self._log_likelihood(1 - self._along(self._target) ** 2, 1) - self.costs
        return np.argsort(-scores, kind="stable")[:count]

    def equivalents(self, position: int, slack: float, count: int) -> np.ndarray:
        """The cheapest `count` columns that fit within `slack` nats as well as a chosen one."""
        likelihoods = self._replacements(self.chosen)[position]
        good = np.flatnonzero(likelihoods >= likelihoods[self.chosen[position]] - slack)
        good = good[np.argsort(self.costs[good], kind="stable")[:count]]
        others = [*self.chosen[:position], *self.chosen[position + 1 :]]
        # A column that adds little is also matched by one that adds nothing to the others.
        return good[[self._score([*others, column]) > -np.inf for column in good.tolist()]]

    def _log_likelihood(self, unexplained: np.ndarray | float, count: int) -> np.ndarray:
        return -(len(self._target) - 1 - count) / 2 * np.log(np.maximum(unexplained, EXACT))

    def _score(self, chosen: Sequence[int]) -> float:
        basis, triangle = np.linalg.qr(self._columns[list(chosen)].T.astype(np.float64))
        if (np.diag(triangle) ** 2 < _COLLINEAR / 2).any():
            return -np.inf
        residual = self._residual(basis.T)
        likelihood = self._log_likelihood(residual @ residual, len(chosen))
        return float(likelihood - self.costs[list(chosen)].sum())

    def _basis(self, chosen: Sequence[int]) -> np.ndarray:
        return np.linalg.qr(self._columns[list(chosen)].T.astype(np.float64))[0].T

    def _residual(self, basis: np.ndarray) -> np.ndarray:
        return self._target - (basis @ self._target) @ basis

    def _along(self, directions: np.ndarray) -> np.ndarray:
        """The dot products of `directions` (K, N) with every column: (K, P)."""
        return (self._columns @ directions.T.astype(np.float32)).T.astype(np.float64)

    def _grown(self, start: Sequence[int]) -> list[int]:
        """Forward selection from `start`."""
        chosen, basis = list(start), self._basis(start)
        residual = self._residual(basis)
        free, fit = 1 - (self._along(basis) ** 2).sum(axis=0), self._along(residual)
        best, idle = self._score(chosen), 0
        limit = min(_MAX_COLUMNS, max(1, len(residual) // _ROWS_PER_COLUMN))
        while len(chosen) < limit and idle < _LOOK_AHEAD and (left := residual @ residual) > EXACT:
            gains = fit**2 / np.maximum(free, _COLLINEAR) * (free > _COLLINEAR)
            scores = self._log_likelihood(left - gains, len(chosen) + 1) - self.costs
            pick = int(np.argmax(np.where(gains > 0, scores, -np.inf)))
            if not gains[pick] > 0:
                break
            direction = self._columns[pick] - (basis @ self._columns[pick]) @ basis
            if direction @ direction < _COLLINEAR:  # collinear, but rounding in `free` hid that
                free[pick] = 0
                continue
            score = scores[pick] - self.costs[chosen].sum()
            best, idle = max(best, score), 0 if score > best else idle + 1
            chosen.append(pick)
            direction /= np.linalg.norm(direction)
            basis = np.vstack([basis, direction])
            residual = residual - direction * (direction @ residual)
            along, fit = self._along(np.array([direction, residual]))
            free = free - along**2
        return chosen

    def _pruned(self, start: Sequence[int]) -> list[int]:
        """Backward elimination: drop the least useful column in turn, and keep the best subset."""
        chosen, best, best_score = list(start), [], 0.0
        columns = self._columns[chosen].astype(np.float64)
        inverse, fit = np.linalg.inv(columns @ columns.T), columns @ self._target
        while chosen:
            weights, costs = inverse @ fit, self.costs[chosen]
            left = 1 - weights @ fit
            if (score := float(self._log_likelihood(left, len(chosen)) - costs.sum())) > best_score:
                best, best_score = list(chosen), score
            without = self._log_likelihood(left + weights**2 / np.diag(inverse), len(chosen) - 1)
            kept = np.arange(len(chosen)) != (worst := int(np.argmax(without + costs)))
            inverse = inverse - np.outer(inverse[worst], inverse[worst]) / inverse[worst, worst]
            inverse, fit = inverse[np.ix_(kept, kept)], fit[kept]
            del chosen[worst]
        return best

    def _swapped(self, start: Sequence[int]) -> list[int]:
        """`start`, with columns replaced one by one for as long as that raises the score."""
        chosen = list(start)
        for _ in start:
            scores = self._replacements(chosen) - self.costs + self.costs[chosen, None]
            position, pick = np.unravel_index(scores.argmax(), scores.shape)
            trial = [*chosen[:position], int(pick), *chosen[position + 1 :]]
            if self._score(trial) <= self._score(chosen) + 1e-6:
                break
            chosen = trial
        return chosen

    def _replacements(self, chosen: Sequence[int]) -> np.ndarray:
        """The log-likelihood with each chosen column replaced by each candidate: (K, P)."""
        key = len(self.costs), *chosen
        if key != self._last_replacements[0]:
            self._last_replacements = key, self._likelihoods_if_replaced(chosen)
        return self._last_replacements[1]

    def _likelihoods_if_replaced(self, chosen: Sequence[int]) -> np.ndarray:
        basis, triangle = np.linalg.qr(self._columns[list(chosen)].T.astype(np.float64))
        residual = self._residual(basis.T)
        # In the basis, the direction that each chosen column adds to all the others.
        own = np.linalg.inv(triangle)
        own /= np.linalg.norm(own, axis=1, keepdims=True)
        along = self._along(np.vstack([basis.T, residual]))
        overlap, lost = own @ along[:-1], (own @ (self._target @ basis))[:, None]
        free = 1 - (along[:-1] ** 2).sum(axis=0) + overlap**2
        gains = (along[-1] + lost * overlap) ** 2 / np.maximum(free, _COLLINEAR)
        left = residual @ residual + lost**2 - gains * (free > _COLLINEAR)
        return self._log_likelihood(left, len(chosen))
