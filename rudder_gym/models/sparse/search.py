"""Finds the terms whose sums over each episode explain the returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from rudder_gym.models.earliness import lateness
from rudder_gym.models.predictor import EncodedEpisode
from rudder_gym.models.sparse import terms as tables
from rudder_gym.models.sparse.selection import EXACT, Selection
from rudder_gym.models.sparse.step_features import FIRST, ONE, StepFeatures, joined

_MOST_TERMS = 6000
_CHUNK_NUMBERS, _CACHED_NUMBERS = 2**20, 2**24
_SAMPLED_EPISODES, _SAMPLED_STEPS = 48, 20_000
_EQUALLY_GOOD, _RIVALS = 1.0, 12  # nats of likelihood, and how many such terms are compared
_CLEARLY_EARLIER = 0.9
_ROUNDING = 1e-5  # of the returns' deviation: a smaller constant is left out
_FREAKS, _FREAK_COST = 4, 6.0
"""The most extreme returns may be put down to chance, each at this cost beyond naming it."""


def explain_returns(
    episodes: Sequence[EncodedEpisode], features: StepFeatures
) -> tuple[np.ndarray, np.ndarray, float]:
    """The terms (M, 5), their weights (M,), and the share of the returns' variance that is left."""
    returns = np.array([episode.total_reward for episode in episodes])
    sums, selection = _EpisodeSums(episodes, features), Selection(returns)
    # A freak return gets a column of its own, so that it does not bend the other weights.
    freaks = np.argsort(-np.abs(returns - np.median(returns)))[:_FREAKS]
    alone = (np.arange(len(returns))[:, None] == freaks).astype(np.float64)
    pool = np.concatenate([tables.step_terms(features), tables.potentials(features)])
    pool = tables.cheapest(pool, features, _MOST_TERMS)
    freak_costs = np.full(len(freaks), _FREAK_COST + np.log(len(returns)))
    columns = np.hstack([alone, sums(pool)])
    selection.offer(columns, np.append(freak_costs, tables.costs(pool, features)))
    pool = np.vstack([np.zeros((len(freaks), 5), int), pool])

    def positions() -> list[int]:
        return [at for at, index in enumerate(selection.chosen) if index >= len(freaks)]

    longer = tables.extensions(pool[selection.chosen], features)
    if len(longer) and selection.unexplained > EXACT:
        longer = tables.cheapest(longer, features, _MOST_TERMS // 2)
        more = sums(longer)
        selection.offer(more, tables.costs(longer, features))
        pool, columns = np.vstack([pool, longer]), np.hstack([columns, more])

    sample = _Sample(episodes, features)
    for position in positions():
        rivals = selection.equivalents(position, _EQUALLY_GOOD, _RIVALS)
        rivals = np.append(selection.chosen[position], rivals[rivals >= len(freaks)])
        if len(set(rivals)) > 1:
            selection.chosen[position] = int(rivals[sample.earliest(pool[rivals])])

    chosen = [selection.chosen[position] for position in positions()]
    usual = np.ones(len(returns), bool)
    usual[freaks[[index for index in selection.chosen if index < len(freaks)]]] = False
    # Episodes of one length cannot tell a constant from a step cost. As a step cost, it is also
    # right for an agent that bootstraps at a time limit.
    lengths = np.array([len(episode) for episode in episodes])
    constant = tables.products(ONE, FIRST if np.ptp(lengths) else ONE)
    weights, intercept = _weights(
        columns[:, chosen][usual],
        returns[usual],
        sample.covariance(pool[chosen]) * lengths.mean(),
        selection.unexplained * returns.var(),
    )
    if chosen and abs(intercept) < _ROUNDING * returns.std():
        return pool[chosen], weights, selection.unexplained
    weights = np.append(weights, intercept / (1 if np.ptp(lengths) else lengths[0]))
    return np.vstack([pool[chosen], constant]), weights, selection.unexplained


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


class _EpisodeSums:
    """Sums terms over each episode, a few episodes' features at a time."""

    def __init__(self, episodes: Sequence[EncodedEpisode], features: StepFeatures) -> None:
        self._features = features
        numbers = np.cumsum([len(episode) for episode in episodes]) * len(features.costs)
        cuts = np.flatnonzero(np.diff(numbers // _CHUNK_NUMBERS)) + 1
        self._parts = [episodes[a:b] for a, b in pairwise([0, *cuts, len(episodes)])]
        self._cached = list(self._chunks()) if numbers[-1] <= _CACHED_NUMBERS else None

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        """(M, 5) -> (episodes, M)."""
        is_potential = terms[:, 0] != tables.EVERY_STEP
        # One matrix product an episode gives every stem times every feature.
        is_pair = terms[:, 4] == ONE
        stems = np.column_stack([terms[:, 2], np.where(is_pair, ONE, terms[:, 3])])
        tips = np.where(is_pair, terms[:, 3], terms[:, 4])
        width = len(self._features.costs)
        keys = stems @ [width, 1]
        uses = np.unique(keys[~is_potential], return_counts=True)
        shared = uses[0][uses[1] > 2]
        by_product = np.isin(keys, shared) & ~is_potential
        directly = ~by_product & ~is_potential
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


class _Sample:
    """Some of the episodes, on which to see what terms pay step by step."""

    def __init__(self, episodes: Sequence[EncodedEpisode], features: StepFeatures) -> None:
        count = np.clip(
            _SAMPLED_STEPS * len(episodes) // sum(map(len, episodes)), 4, _SAMPLED_EPISODES
        )
        # From the lowest return to the highest, so that a rare outcome is among them.
        ranked = sorted(episodes, key=lambda episode: episode.total_reward)
        picks = np.unique(np.linspace(0, len(ranked) - 1, count).round().astype(int))
        steps, times = joined([ranked[pick] for pick in picks])
        self._features, self._rows = features, features.of(steps, times)
        self._cuts = np.flatnonzero(times == 0)[1:]

    def covariance(self, terms: np.ndarray) -> np.ndarray:
        """(M, M), of what the terms pay on a step."""
        values = tables.step_values(terms, self._features, self._rows)
        values -= values.mean(axis=0)
        return values.T @ values / len(values)

    def earliest(self, terms: np.ndarray) -> int:
        """Which term's sum is settled soonest: the first, unless another is clearly earlier."""
        delays = []
        for values in tables.step_values(terms, self._features, self._rows).T:
            curves = [np.cumsum(part) for part in np.split(values, self._cuts)]
            delays.append(lateness(curves, np.array([curve[-1] for curve in curves])))
        return int(np.argmin(delays)) if min(delays) < _CLEARLY_EARLIER * delays[0] else 0
