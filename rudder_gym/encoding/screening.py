"""Feature screening: which columns of very wide observations a fit reads."""

from collections.abc import Iterable, Sequence

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.trees import Tree
from rudder_gym.encoding.entries import Entry

_MAX_ONE_HOT_NUMBERS = 2**24
MIN_CATEGORIES = 128
"""To bound memory, at most max(128, 2^24 / steps) categories become one-hot columns."""
_EPISODES_PER_CODE = 4
"""Beyond 128, named categories get one column for every 4 returns."""
_LONG_VECTOR = 256
"""A vector with more numbers than this is screened."""
_KEPT_OF_LONG = 128
"""This many of its numbers are kept: a few hundred returns cannot determine more weights."""
_MAX_ACTIONS = 32
"""Products with more columns of the action than this would match the returns by chance."""


def relevance(
    episodes: Iterable[np.ndarray], returns: np.ndarray, actions: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """(D,) the sum of squares of `returns` that each column of the arrays (T, D) explains alone.

    The best of these regressors counts: its sum, its last value, and its sum when multiplied by a
    column of the encoded `actions` (T - 1, A), as a price matters only on steps that buy.
    """
    if not (actions and actions[0].shape[1] <= _MAX_ACTIONS):
        actions = [np.zeros((0, 0))] * len(returns)
    mean_action = np.mean([each.sum(axis=0) / max(len(each), 1) for each in actions], axis=0)
    summaries = np.array(
        [
            [
                seen.sum(axis=0, dtype=np.float64),
                seen[-1],
                *((acted - mean_action).T @ seen[: len(acted)]),
            ]
            for seen, acted in zip(episodes, actions, strict=True)
        ]
    )
    summaries -= summaries.mean(axis=0)
    fit = np.einsum("n,nkd->kd", returns - returns.mean(), summaries) ** 2
    fit /= np.einsum("nkd,nkd->kd", summaries, summaries) + 1e-12
    # The best of A products explains about 2 log A variances by chance.
    fit[2:] -= 2 * np.log(1 + len(mean_action)) * returns.var()
    return fit.max(axis=0)


def is_long_vector(entry: Entry) -> bool:
    """Whether `entry` has too many numbers for all of them to be read."""
    return not entry.sizes and len(entry.shape) == 1 and entry.width > _LONG_VECTOR


def irrelevant_columns(
    root: str,
    entries: Sequence[Entry],
    stacked: Sequence[Tree],
    returns: np.ndarray,
    actions: Sequence[np.ndarray],
) -> np.ndarray:
    """The columns of long vectors to drop: all but the 128 of each with the highest `relevance`."""
    dropped, edge = [np.zeros(0, int)], 0
    for entry in entries:
        if is_long_vector(entry):
            rows = (entry.checked(trees.stacked_leaf(t, entry.path, root), root) for t in stacked)
            ranked = np.argsort(-relevance(rows, returns, actions), kind="stable")
            dropped.append(edge + ranked[_KEPT_OF_LONG:])
        edge += entry.width
    return np.concatenate(dropped)


def offered_columns(
    root: str, entries: Sequence[Entry], stacked: Sequence[Tree], returns: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """The columns to measure, and whether categories that were seen are left out of them."""
    is_category = np.repeat([bool(e.sizes) for e in entries], [e.width for e in entries]) > 0
    limit = max(MIN_CATEGORIES, _MAX_ONE_HOT_NUMBERS // sum(map(trees.length, stacked)))
    if any(len(entry.labels) > MIN_CATEGORIES for entry in entries):  # codes in a table
        limit = min(limit, max(MIN_CATEGORIES, len(stacked) // _EPISODES_PER_CODE))
    if is_category.sum() <= MIN_CATEGORIES:
        return np.arange(len(is_category)), False
    edges = np.cumsum([0, *(entry.width for entry in entries)])
    targets = np.ones(len(stacked)) if returns is None else returns - returns.mean()
    totals, squares, products = np.zeros((3, len(is_category)))
    for tree, target in zip(stacked, targets, strict=True):
        seen = [
            entry.checked(trees.stacked_leaf(tree, entry.path, root), root).ravel() + edge
            for entry, edge in zip(entries, edges, strict=False)
            if entry.sizes
        ]
        counts = np.bincount(np.concatenate(seen), minlength=len(is_category))
        totals, squares, products = totals + counts, squares + counts**2, products + target * counts
    relevance = products**2 / (squares - totals**2 / len(stacked) + 1)
    ranked = np.lexsort((-relevance, totals == 0))[: min(limit, np.count_nonzero(totals))]
    return np.union1d(np.flatnonzero(~is_category), ranked), bool(np.count_nonzero(totals) > limit)
