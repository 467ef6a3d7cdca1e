"""Subsets of episodes that keep their rare returns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rudder_gym.data.episodes import Episodes

FOLDS = 4
_ENOUGH_EPISODES = 96
_ENOUGH_OFF_MEDIAN = 12
"""Further folds are skipped once 96 episodes were held out, 12 with a return off the median."""
_WANTED_EPISODES = 24
_MAX_OVERRUN = 2
"""`latest` exceeds its step budget up to twice to get 24 episodes."""
_MIN_EPISODES = 4
"""`latest` takes this many episodes however long they are."""

_LOG_STEPS = 50_000
_MIN_LOG_EPISODES = 256
_MAX_LOG_EPISODES = 4096
"""A log is fitted on about 50,000 steps, but on 256 to 4,096 episodes."""

Fold = tuple[Episodes, Episodes]


def off_median(returns: np.ndarray) -> int:
    """How many of `returns` differ from their median."""
    return int(np.count_nonzero(returns != np.median(returns)))


def folds(
    episodes: Episodes, testable: np.ndarray | None = None, every: bool = False
) -> Iterator[Fold]:
    """Cross-validation folds (training, held-out), stratified by return.

    An agent's own episodes, once there are enough, are cut into blocks instead, the latest first:
    what counts is how a model does on the policy to come.

    If `testable` (N,) is given, only those episodes are held out. Unless `every` fold is asked
    for, they stop after 96 held-out episodes, if 12 of those have a return other than the median.
    """
    returns = episodes.returns
    ranked, is_unusual = np.argsort(returns, kind="stable"), returns != np.median(returns)
    ranked = ranked if testable is None else ranked[testable[ranked]]
    held_out = np.zeros(len(returns), bool)
    # The highest return comes first, so that a rare success is in the first fold.
    parts = [ranked[::-1][fold::FOLDS] for fold in range(min(FOLDS, len(ranked)))]
    if not episodes.curated and len(ranked) >= 2 * _ENOUGH_EPISODES:
        blocks = np.array_split(np.sort(ranked)[::-1], FOLDS)
        parts = blocks if off_median(returns[blocks[0]]) >= _ENOUGH_OFF_MEDIAN else parts
    for part in parts:
        is_unseen = np.isin(np.arange(len(returns)), part)
        yield episodes.subset(~is_unseen), episodes.subset(is_unseen)
        held_out |= is_unseen
        is_enough = (
            held_out.sum() >= _ENOUGH_EPISODES and is_unusual[held_out].sum() >= _ENOUGH_OFF_MEDIAN
        )
        if is_enough and not every:
            return


def sample_of_log(episodes: Episodes, seed: int) -> Episodes:
    """The episodes of a log that every command fits on."""
    steps = min(_LOG_STEPS, _MAX_LOG_EPISODES * sum(map(len, episodes)) // len(episodes))
    return sample_for_fit(episodes, steps, _MIN_LOG_EPISODES, seed)


def sample_for_fit(episodes: Episodes, steps: int, min_episodes: int, seed: int) -> Episodes:
    """A random sample of about `steps` steps, and of at least `min_episodes` episodes.

    Up to a quarter as many are added from those with a return other than the median.
    """
    shuffled = np.random.default_rng(seed).permutation(len(episodes))
    count = max(min_episodes, steps * len(episodes) // sum(map(len, episodes)))
    is_off_median = episodes.returns != np.median(episodes.returns)
    rare = shuffled[is_off_median[shuffled]][: max(1, count // 4)]
    return episodes.subset(np.isin(np.arange(len(episodes)), [*rare, *shuffled[:count]]))


def latest(episodes: Episodes, steps: float) -> Episodes:
    """The latest episodes, of about `steps` steps in all.

    If most returns equal the median, episodes with that return and the others are taken in turn.
    """
    is_median = episodes.returns[::-1] == np.median(episodes.returns)
    order = np.arange(len(episodes))[::-1]
    if is_median.mean() > 0.5:
        turns = np.where(is_median, np.cumsum(is_median), np.cumsum(~is_median))
        order = order[np.argsort(turns, kind="stable")]
    totals = np.cumsum([len(episodes[index]) for index in order])
    fitting, overrunning = np.searchsorted(totals, [steps, _MAX_OVERRUN * steps], "right")
    count = max(fitting, min(overrunning, _WANTED_EPISODES), _MIN_EPISODES)
    return episodes.replaced(episodes[index] for index in np.sort(order[:count]))


def spread_over_returns(returns: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` indices at evenly spaced ranks, from the lowest return to the highest."""
    picks = np.unique(np.linspace(0, len(returns) - 1, count).round().astype(int))
    return np.argsort(returns, kind="stable")[picks]
