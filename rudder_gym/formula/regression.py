"""Regresses returns on the sums of a few terms, whatever the terms are made of."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rudder_gym.data.sampling import spread_over_returns
from rudder_gym.formula.lateness import lateness
from rudder_gym.formula.selection import EXACT, Selection, standardised, well_timed

_SAMPLED_EPISODES, _SAMPLED_STEPS = 48, 20_000
_EQUALLY_GOOD, _RIVALS = 1.0, 12  # nats of likelihood, and how many such terms are compared
_CLEARLY_EARLIER = 0.9
_FEWEST_MENDED = 2.5  # episodes, in effect
_ROUNDING = 1e-5  # of the returns' deviation: a smaller constant is left out
_FREAKS, _FREAK_COST = 4, 6.0
"""The most extreme returns may be put down to chance, each at this cost beyond naming it."""

PaidBy = Callable[[np.ndarray], np.ndarray]
"""From M terms to what they pay on each step of the sample, (steps, M)."""


class ReturnRegression:
    """Chooses among the terms that it is offered, which are numbered in that order.

    Args:
        returns: (N,), not all equal.
        lengths: (N,) each episode's number of steps.

    Attributes:
        sample: The episodes on whose steps terms are compared.
    """

    def __init__(self, returns: np.ndarray, lengths: np.ndarray) -> None:
        self.returns, self._lengths = returns, lengths
        self._selection = Selection(returns)
        # A freak return gets a column of its own, so that it does not bend the other weights.
        self._freaks = np.argsort(-np.abs(returns - np.median(returns)))[:_FREAKS]
        self._sums = np.zeros((len(returns), 0))
        count = np.clip(_SAMPLED_STEPS * len(returns) // lengths.sum(), 4, _SAMPLED_EPISODES)
        self.sample = spread_over_returns(returns, count)

    @property
    def chosen(self) -> np.ndarray:
        """The terms that are chosen so far."""
        terms = np.array(self._selection.chosen, int) - len(self._freaks)
        return terms[terms >= 0]

    @property
    def unexplained(self) -> float:
        """The share of the returns' variance that is left."""
        return self._selection.unexplained

    @property
    def basis(self) -> np.ndarray:
        """Orthonormal rows (K, N) that span what is explained, but for a constant."""
        return self._selection.basis

    def offer(self, sums: np.ndarray, costs: np.ndarray) -> None:
        """Add terms, by their `sums` (N, P) over each episode and their `costs` (P,) in nats."""
        is_first, self._sums = not self._sums.size, np.hstack([self._sums, sums])
        if is_first:
            count = len(self.returns)
            sums = np.hstack([np.arange(count)[:, None] == self._freaks, sums])
            costs = np.append(np.full(len(self._freaks), _FREAK_COST + np.log(count)), costs)
        self._selection.offer(sums, costs)

    def prefer_early(self, paid_by: PaidBy, extra_cost: float = np.inf) -> None:
        """Replace each term by the earliest that fits as well, for up to `extra_cost` nats more."""
        selection, skipped = self._selection, len(self._freaks)
        for position, column in enumerate(selection.chosen):
            if column >= skipped:
                rivals = selection.equivalents(position, _EQUALLY_GOOD, _RIVALS)
                is_simple = selection.costs[rivals] <= selection.costs[column] + extra_cost
                rivals = np.append(column, rivals[is_simple & (rivals >= skipped)])
                if len(set(rivals)) > 1:
                    earliest = self._earliest(paid_by(rivals - skipped))
                    selection.chosen[position] = int(rivals[earliest])

    def drop_patches(self) -> None:
        """Drop the terms that mend only an episode or two. Among many, some always do."""
        selection, skipped = self._selection, len(self._freaks)
        while len(terms := self.chosen) > 1:
            sums = self._sums[:, terms][self._usual()]
            # Each row of the pseudo-inverse is what its term adds to all the others.
            squares = np.linalg.pinv(standardised(sums).astype(np.float64)) ** 2
            support = squares.sum(axis=1) ** 2 / np.maximum((squares**2).sum(axis=1), 1e-300)
            if support.min() >= _FEWEST_MENDED:
                return
            selection.chosen.remove(terms[support.argmin()] + skipped)

    def keep_well_timed(self, paid_by: PaidBy) -> None:
        """Unless the fit is exact, choose again with `well_timed`, from the few best terms."""
        selection, skipped = self._selection, len(self._freaks)
        if self.unexplained <= EXACT or not len(self.chosen):
            return
        alone = selection.best_alone(_RIVALS) - skipped
        terms, usual = (
            np.append(self.chosen, np.setdiff1d(alone[alone >= 0], self.chosen)),
            self._usual(),
        )
        covariance = self._step_covariance(paid_by(terms))
        is_steady, is_chosen = np.diag(covariance) == 0, np.isin(terms, self.chosen)
        # Those that were chosen have paid for their names, some only together.
        costs = np.where(is_chosen, 0, selection.costs[terms + skipped])
        # That long episodes have more of everything says nothing of when it is earned.
        known = np.column_stack([np.ones(usual.sum()), self._lengths[usual]])
        both = np.column_stack([self._sums[:, terms], self.returns])[usual]
        both -= known @ np.linalg.lstsq(known, both, None)[0]
        kept = well_timed(both[:, :-1] * ~is_steady, both[:, -1], covariance, costs)
        terms = np.union1d(terms[kept], terms[is_steady & is_chosen])
        freaks = [column for column in selection.chosen if column < skipped]
        selection.chosen = [*freaks, *(terms + skipped).tolist()]

    def solve(self, paid_by: PaidBy) -> tuple[np.ndarray, float | None]:
        """The weights of the chosen terms, and a constant if one is needed."""
        usual, chosen = self._usual(), self.chosen
        weights, constant = _weights(
            self._sums[:, chosen][usual],
            self.returns[usual],
            self._step_covariance(paid_by(chosen)),
            self.unexplained * self.returns.var(),
        )
        is_rounding = len(chosen) and abs(constant) < _ROUNDING * self.returns.std()
        return weights, None if is_rounding else constant

    def _usual(self) -> np.ndarray:
        """(N,) whether a return is not put down to chance."""
        freaks = [self._freaks[c] for c in self._selection.chosen if c < len(self._freaks)]
        return ~np.isin(np.arange(len(self.returns)), freaks)

    def _step_covariance(self, paid: np.ndarray) -> np.ndarray:
        """Of what terms pay on a step, times the steps of an episode."""
        paid = paid - paid.mean(axis=0)
        return paid.T @ paid / len(paid) * self._lengths.mean()

    def _earliest(self, paid: np.ndarray) -> int:
        """Which term's sum is settled soonest: the first, unless another is clearly earlier."""
        delays, cuts = [], np.cumsum(self._lengths[self.sample])[:-1]
        for values in paid.T:
            curves = [np.cumsum(part) for part in np.split(values, cuts)]
            delays.append(lateness(curves, np.array([curve[-1] for curve in curves])))
        return int(np.argmin(delays)) if min(delays) < _CLEARLY_EARLIER * delays[0] else 0


def _weights(
    sums: np.ndarray, returns: np.ndarray, step_covariance: np.ndarray, noise: float
) -> tuple[np.ndarray, float]:
    """Least squares, with a prior that steps' rewards vary no more than the returns require.

    Without it, terms that cancel over an episode could pay anything on the way.
    """
    centred, target = sums - sums.mean(axis=0), returns - returns.mean()
    strength = sums.shape[1] * noise / max(target.var(), noise, 1e-300)
    gram = centred.T @ centred + strength * step_covariance
    scale = np.sqrt(np.diag(gram)) + 1e-300
    weights = np.linalg.lstsq(gram / np.outer(scale, scale), target @ centred / scale, None)[0]
    weights /= scale
    return weights, float(returns.mean() - sums.mean(axis=0) @ weights)
