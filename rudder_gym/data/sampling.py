"""Subsets of episodes that keep their rare returns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rudder_gym.data.episodes import Episodes

FOLDS = 4
# Further folds are skipped after this many held-out episodes, and this many unusual returns.
_ENOUGH_EPISODES, _ENOUGH_UNUSUAL = 96, 12

Fold = tuple[Episodes, Episodes]


def folds(
    episodes: Episodes, testable: np.ndarray | None = None, every: bool = False
) -> Iterator[Fold]:
    """Training and held-out episodes, each with their share of low and high returns.

    If `testable` (N,) is given, only those episodes are held out. Unless `every` fold is asked
    for, they stop once they have told enough.
    """
    returns = episodes.returns
    ranked, unusual = np.argsort(returns, kind="stable"), returns != np.median(returns)
    ranked = ranked if testable is None else ranked[testable[ranked]]
    held_out = np.zeros(len(returns), bool)
    for fold in range(min(FOLDS, len(ranked))):
        is_unseen = np.zeros(len(returns), bool)
        # The highest return comes first, so that a rare success is in the first fold.
        is_unseen[ranked[::-1][fold::FOLDS]] = True
        yield episodes.subset(~is_unseen), episodes.subset(is_unseen)
        held_out |= is_unseen
        is_enough = (
            held_out.sum() >= _ENOUGH_EPISODES and unusual[held_out].sum() >= _ENOUGH_UNUSUAL
        )
        if is_enough and not every:
            return


def sample_for_fit(episodes: Episodes, steps: int, least: int, seed: int) -> Episodes:
    """About `steps` steps of `episodes`, or `least` of them, with rare returns among those."""
    shuffled = np.random.default_rng(seed).permutation(len(episodes))
    count = max(least, steps * len(episodes) // sum(map(len, episodes)))
    rare = shuffled[(episodes.returns != np.median(episodes.returns))[shuffled]][
        : max(1, count // 4)
    ]
    return episodes.subset(np.isin(np.arange(len(episodes)), [*rare, *shuffled[:count]]))


_WANTED_EPISODES, _OVERRUN, _LEAST_EPISODES = 24, 2, 4
"""To get so many long episodes, the steps may be this many times too many."""


def latest(episodes: Episodes, steps: float) -> Episodes:
    """The latest episodes, of about `steps` in all. Up to half are those with rare returns."""
    is_usual = episodes.returns[::-1] == np.median(episodes.returns)
    order = np.arange(len(episodes))[::-1]
    if is_usual.mean() > 0.5:
        turns = np.where(is_usual, np.cumsum(is_usual), np.cumsum(~is_usual))
        order = order[np.argsort(turns, kind="stable")]
    totals = np.cumsum([len(episodes[index]) for index in order])
    fitting, overrunning = np.searchsorted(totals, [steps, _OVERRUN * steps], "right")
    count = max(fitting, min(overrunning, _WANTED_EPISODES), _LEAST_EPISODES)
    return episodes.replaced(episodes[index] for index in np.sort(order[:count]))


def spread_over_returns(returns: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` indices, from the lowest return to the highest, so that a rare one is in."""
    picks = np.unique(np.linspace(0, len(returns) - 1, count).round().astype(int))
    return np.argsort(returns, kind="stable")[picks]
