"""Which columns of very wide observations a fit reads."""

from collections.abc import Iterable, Sequence

import numpy as np

from rudder_gym import trees
from rudder_gym.entries import Entry
from rudder_gym.trees import Tree

_ONE_HOT_NUMBERS, LEAST_CATEGORIES = 2**24, 128
"""Categories stay indices. Only so many become one-hot that a fit holds this many such numbers."""
_LONG_VECTOR, _KEPT_OF_LONG = 256, 128
"""A few hundred returns cannot weigh more numbers than the second, and a fit on them is slow."""


def relevance(episodes: Iterable[np.ndarray], returns: np.ndarray) -> np.ndarray:
    """(D,) how well each column's sum or last value, in arrays (T, D), tells the `returns`."""
    summaries = np.array([[each.sum(axis=0), each[-1]] for each in episodes], np.float64)
    summaries -= summaries.mean(axis=0)
    fit = np.einsum("n,nkd->kd", returns - returns.mean(), summaries) ** 2
    return (fit / ((summaries**2).sum(axis=0) + 1e-12)).max(axis=0)


def idle_numbers(
    root: str, entries: Sequence[Entry], stacked: Sequence[Tree], returns: np.ndarray
) -> np.ndarray:
    """The columns of long vectors that tell least of the `returns`."""
    idle, edge = [np.zeros(0, int)], 0
    for entry in entries:
        if not entry.sizes and len(entry.shape) == 1 and entry.width > _LONG_VECTOR:
            leaves = (trees.stacked_leaf(tree, entry.path, root) for tree in stacked)
            rows = (entry.checked(leaf, root).astype(np.float64) for leaf in leaves)
            idle.append(edge + np.argsort(-relevance(rows, returns), kind="stable")[_KEPT_OF_LONG:])
        edge += entry.width
    return np.concatenate(idle)


def offered_columns(
    root: str, entries: Sequence[Entry], stacked: Sequence[Tree], returns: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """The columns to measure, and whether categories that were seen are left out of them."""
    is_category = np.repeat([bool(e.sizes) for e in entries], [e.width for e in entries]) > 0
    most = max(LEAST_CATEGORIES, _ONE_HOT_NUMBERS // sum(map(trees.length, stacked)))
    if is_category.sum() <= LEAST_CATEGORIES:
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
    ranked = np.lexsort((-relevance, totals == 0))[: min(most, np.count_nonzero(totals))]
    return np.union1d(np.flatnonzero(~is_category), ranked), bool(np.count_nonzero(totals) > most)
