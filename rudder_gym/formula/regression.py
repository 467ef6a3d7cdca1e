"""Regresses returns on the sums of a few terms, whatever the terms are made of."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rudder_gym.data.sampling import spread_over_returns
from rudder_gym.formula.lateness import lateness
from rudder_gym.formula.selection import EXACT, Selection, standardised, well_timed

_SAMPLED_STEPS = 20_000
_MAX_SAMPLED_EPISODES = 48
"""The timing of terms is compared on a sample of about 20,000 steps, in 4 to 48 episodes."""
_TIE_MARGIN = 1.0
"""Two terms fit equally well if their log-likelihoods differ by at most this many nats."""
_MAX_RIVALS = 12
"""How many alternative terms are compared on the sample."""
_EARLIER_RATIO = 0.9
"""A tied term replaces the chosen one if its lateness is below this share of the chosen one's."""
_MIN_SUPPORT = 2.5
"""The effective number of episodes that a term must affect: (sum x^2)^2 / sum x^4."""
_MIN_CONSTANT = 1e-5
"""An intercept below this share of the returns' standard deviation is rounding, and is dropped."""
_MAX_OUTLIERS = 4
"""This many returns, the farthest from the median, may be treated as outliers."""
_OUTLIER_COST = 6.0
"""Treating one of N returns as an outlier costs 6 + log N nats."""

PaidBy = Callable[[np.ndarray], np.ndarray]
"""Maps the indices of M terms to their values on each step of the sample, (steps, M)."""


class ReturnRegression:
    """Sparse regression of returns on candidate terms, which are numbered in the order offered.

    Args:
        returns: (N,), not all equal.
        lengths: (N,) each episode's number of steps.

    Attributes:
        sample: The episodes on whose steps terms are compared.
    """

    def __init__(self, returns: np.ndarray, lengths: np.ndarray) -> None:
        self.returns, self._lengths = returns, lengths
        self._selection = Selection(returns)
        # A possible outlier gets a dummy column, so that it need not bias the other weights.
        self._extremes = np.argsort(-np.abs(returns - np.median(returns)))[:_MAX_OUTLIERS]
        self._sums = np.zeros((len(returns), 0))
        count = np.clip(_SAMPLED_STEPS * len(returns) // lengths.sum(), 4, _MAX_SAMPLED_EPISODES)
        self.sample = spread_over_returns(returns, count)

    @property
    def chosen(self) -> np.ndarray:
        """The terms that are chosen so far."""
        terms = np.array(self._selection.chosen, int) - len(self._extremes)
        return terms[terms >= 0]

    @property
    def unexplained(self) -> float:
        """The unexplained share of the returns' variance, 1 - R^2."""
        return self._selection.unexplained

    @property
    def basis(self) -> np.ndarray:
        """Orthonormal rows (K, N) that span the chosen columns, after centring."""
        return self._selection.basis

    def offer(self, sums: np.ndarray, costs: np.ndarray) -> None:
        """Add terms, by their `sums` (N, P) over each episode and their `costs` (P,) in nats."""
        is_first, self._sums = not self._sums.size, np.hstack([self._sums, sums])
        if is_first:
            count = len(self.returns)
            sums = np.hstack([np.arange(count)[:, None] == self._extremes, sums])
            costs = np.append(np.full(len(self._extremes), _OUTLIER_COST + np.log(count)), costs)
        self._selection.offer(sums, costs)

    def prefer_early(self, paid_by: PaidBy, extra_cost: float = np.inf) -> None:
        """Replace each term by the earliest that fits as well, for up to `extra_cost` nats more."""
        selection, skipped = self._selection, len(self._extremes)
        for position, column in enumerate(selection.chosen):
            if column >= skipped:
                rivals = selection.equivalents(position, _TIE_MARGIN, _MAX_RIVALS)
                is_simple = selection.costs[rivals] <= selection.costs[column] + extra_cost
                rivals = np.append(column, rivals[is_simple & (rivals >= skipped)])
                if len(set(rivals)) > 1:
                    earliest = self._earliest(paid_by(rivals - skipped))
                    selection.chosen[position] = int(rivals[earliest])

    def drop_unsupported(self) -> None:
        """Drop terms that fit only an episode or two: among many candidates, some do by chance."""
        selection, skipped = self._selection, len(self._extremes)
        while len(terms := self.chosen) > 1:
            sums = self._sums[:, terms][self._inliers()]
            # Each row of the pseudo-inverse is proportional to its term's residual on the others.
            squares = np.linalg.pinv(standardised(sums).astype(np.float64)) ** 2
            support = squares.sum(axis=1) ** 2 / np.maximum((squares**2).sum(axis=1), 1e-300)
            if support.min() >= _MIN_SUPPORT:
                return
            selection.chosen.remove(terms[support.argmin()] + skipped)

    def keep_well_timed(self, paid_by: PaidBy) -> None:
        """Unless the fit is exact, choose again with `well_timed`, from the few best terms."""
        selection, skipped = self._selection, len(self._extremes)
        if self.unexplained <= EXACT or not len(self.chosen):
            return
        alone = selection.best_alone(_MAX_RIVALS) - skipped
        terms = np.append(self.chosen, np.setdiff1d(alone[alone >= 0], self.chosen))
        is_inlier = self._inliers()
        covariance = self._step_covariance(paid_by(terms))
        is_constant, is_chosen = np.diag(covariance) == 0, np.isin(terms, self.chosen)
        # Chosen terms have already justified their description length, some only jointly.
        costs = np.where(is_chosen, 0, selection.costs[terms + skipped])
        # Partial out episode length: it raises every sum, and says nothing about timing.
        controls = np.column_stack([np.ones(is_inlier.sum()), self._lengths[is_inlier]])
        both = np.column_stack([self._sums[:, terms], self.returns])[is_inlier]
        both -= controls @ np.linalg.lstsq(controls, both, None)[0]
        kept = well_timed(both[:, :-1] * ~is_constant, both[:, -1], covariance, costs)
        terms = np.union1d(terms[kept], terms[is_constant & is_chosen])
        outliers = [column for column in selection.chosen if column < skipped]
        selection.chosen = [*outliers, *(terms + skipped).tolist()]

    def solve(self, paid_by: PaidBy) -> tuple[np.ndarray, float | None]:
        """The weights of the chosen terms, and a constant if one is needed."""
        is_inlier, chosen = self._inliers(), self.chosen
        weights, constant = _weights(
            self._sums[:, chosen][is_inlier],
            self.returns[is_inlier],
            self._step_covariance(paid_by(chosen)),
            self.unexplained * self.returns.var(),
        )
        is_rounding = len(chosen) and abs(constant) < _MIN_CONSTANT * self.returns.std()
        return weights, None if is_rounding else constant

    def _inliers(self) -> np.ndarray:
        """(N,) False for the returns that are treated as outliers."""
        outliers = [self._extremes[c] for c in self._selection.chosen if c < len(self._extremes)]
        return ~np.isin(np.arange(len(self.returns)), outliers)

    def _step_covariance(self, paid: np.ndarray) -> np.ndarray:
        """The covariance (M, M) of terms' values on a step, times the mean episode length."""
        paid = paid - paid.mean(axis=0)
        return paid.T @ paid / len(paid) * self._lengths.mean()

    def _earliest(self, paid: np.ndarray) -> int:
        """The term with the lowest lateness if that is 10% below the first one's, or else 0."""
        delays, cuts = [], np.cumsum(self._lengths[self.sample])[:-1]
        for values in paid.T:
            curves = [np.cumsum(part) for part in np.split(values, cuts)]
            delays.append(lateness(curves, np.array([curve[-1] for curve in curves])))
        return int(np.argmin(delays)) if min(delays) < _EARLIER_RATIO * delays[0] else 0


def _weights(
    sums: np.ndarray, returns: np.ndarray, step_covariance: np.ndarray, noise: float
) -> tuple[np.ndarray, float]:
    """Generalised ridge regression that penalises the variance of the predicted per-step reward.

    Without the penalty, terms that cancel over an episode could take any size on single steps.
    """
    centred, target = sums - sums.mean(axis=0), returns - returns.mean()
    strength = sums.shape[1] * noise / max(target.var(), noise, 1e-300)
    gram = centred.T @ centred + strength * step_covariance
    scale = np.sqrt(np.diag(gram)) + 1e-300
    weights = np.linalg.lstsq(gram / np.outer(scale, scale), target @ centred / scale, None)[0]
    weights /= scale
    return weights, float(returns.mean() - sums.mean(axis=0) @ weights)
