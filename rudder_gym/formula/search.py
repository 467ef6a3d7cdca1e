"""Finds the terms whose sums over each episode explain the returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode, in_chunks
from rudder_gym.formula import terms as tables
from rudder_gym.formula.regression import ReturnRegression
from rudder_gym.formula.selection import EXACT
from rudder_gym.formula.step_features import FIRST, ONE, StepFeatures, joined

_MAX_TERMS = 6000
"""Candidate terms in the first round, shortest description first. The second round adds half."""
_MAX_CACHED_NUMBERS = 2**24
"""All steps' features are cached up to this many float64 values (128 MiB), or else recomputed."""
_MAX_SAMPLE_NUMBERS = 2**23
"""The same limit (64 MiB) for the features of the regression's sample."""


def explain_returns(
    episodes: Sequence[EncodedEpisode], features: StepFeatures
) -> tuple[np.ndarray, np.ndarray, float]:
    """The terms (M, 5), their weights (M,), and the unexplained share of the returns' variance."""
    returns = np.array([episode.total_reward for episode in episodes])
    lengths = np.array([len(episode) for episode in episodes])
    regression = ReturnRegression(returns, lengths)
    search = TermSearch(episodes, features, regression)
    regression.prefer_early(search.paid_by)
    formula = search.with_constant(regression.chosen, *regression.solve(search.paid_by))
    return *formula, regression.unexplained


class TermSearch:
    """Offers a new `regression` the simplest terms, then those it chose times one more feature.

    Attributes:
        pool: (P, 5) the terms, in the order in which they were offered.
    """

    def __init__(
        self,
        episodes: Sequence[EncodedEpisode],
        features: StepFeatures,
        regression: ReturnRegression,
    ) -> None:
        self._features, self._lengths = features, [len(episode) for episode in episodes]
        sums = EpisodeSums(episodes, features)
        pool = np.concatenate([tables.step_terms(features), tables.potentials(features)])
        self.pool = tables.cheapest(pool, features, _MAX_TERMS)
        regression.offer(sums(self.pool), tables.costs(self.pool, features))
        longer = tables.extensions(self.pool[regression.chosen], features)
        if len(longer) and regression.unexplained > EXACT:
            longer = tables.cheapest(longer, features, _MAX_TERMS // 2)
            regression.offer(sums(longer), tables.costs(longer, features))
            self.pool = np.vstack([self.pool, longer])
        self._sample = joined([episodes[index] for index in regression.sample])
        is_small = len(self._sample[1]) * len(features.costs) <= _MAX_SAMPLE_NUMBERS
        self._rows = features.of(*self._sample) if is_small else None

    def paid_by(self, indices: np.ndarray) -> np.ndarray:
        """What the terms at `indices` (M,) pay on the regression's sample, (steps, M)."""
        if self._rows is not None:
            return tables.step_values(self.pool[indices], self._features, self._rows)
        fewer, terms = tables.narrowed(self.pool[indices], self._features)
        return tables.step_values(terms, fewer, fewer.of(*self._sample))

    def with_constant(
        self, indices: np.ndarray, weights: np.ndarray, constant: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The terms at `indices` and their `weights`, with one more that pays `constant`."""
        if constant is None:
            return self.pool[indices], weights
        # With episodes of one length, an intercept equals a reward per step. The latter is also
        # right for an agent that bootstraps at a time limit.
        when, steps = (FIRST, 1) if np.ptp(self._lengths) else (ONE, self._lengths[0])
        terms = np.vstack([self.pool[indices], tables.products(ONE, when)])
        return terms, np.append(weights, constant / steps)


class EpisodeSums:
    """Sums terms over each episode, a few episodes' features at a time."""

    def __init__(self, episodes: Sequence[EncodedEpisode], features: StepFeatures) -> None:
        self._features = features
        self._parts = in_chunks(episodes, len(features.costs))
        numbers = sum(map(len, episodes)) * len(features.costs)
        self._cached = list(self._chunks()) if numbers <= _MAX_CACHED_NUMBERS else None

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        """(M, 5) -> (episodes, M)."""
        is_potential = terms[:, 0] != tables.EVERY_STEP
        # Write each product as stem * tip, where the tip is its last feature. For stems that 3 or
        # more terms share, one matrix product per episode gives the sums with every tip.
        is_pair = terms[:, 4] == ONE
        stems = np.column_stack([terms[:, 2], np.where(is_pair, ONE, terms[:, 3])])
        tips = np.where(is_pair, terms[:, 3], terms[:, 4])
        width = len(self._features.costs)
        keys = stems @ [width, 1]
        uses = np.unique(keys[~is_potential], return_counts=True)
        shared = uses[0][uses[1] > 2]
        by_product = np.isin(keys, shared) & ~is_potential
        is_square = is_pair & (terms[:, 2] == terms[:, 3]) & ~by_product & ~is_potential
        directly = ~(by_product | is_potential | is_square)
        wanted = np.searchsorted(shared, keys[by_product]) * width + tips[by_product]
        blocks = []
        for rows, starts in self._cached or self._chunks():
            stops = np.append(starts[1:], len(rows))
            block = np.empty((len(starts), len(terms)))
            stem_values = rows[:, shared // width] * rows[:, shared % width]
            block[:, by_product] = [
                (stem_values[start:stop].T @ rows[start:stop]).take(wanted)
                for start, stop in zip(starts, stops, strict=True)
            ]
            if is_square.any():
                own = np.split(rows[:, : terms[is_square, 2].max() + 1], starts[1:])
                squares = np.array([np.einsum("nk,nk->k", each, each) for each in own])
                block[:, is_square] = squares[:, terms[is_square, 2]]
            values = tables.step_values(terms[directly], self._features, rows)
            block[:, directly] = np.add.reduceat(values, starts)
            block[:, is_potential] = tables.potential_gains(
                terms[is_potential], self._features, rows[starts], rows[stops - 1]
            )
            blocks.append(block)
        return np.concatenate(blocks)

    def _chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in self._parts:
            steps, times = joined(part)
            yield self._features.of(steps, times), np.flatnonzero(times == 0)
