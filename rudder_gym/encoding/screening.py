"""Which columns of very wide observations a fit reads."""

from collections.abc import Iterable, Sequence

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.trees import Tree
from rudder_gym.encoding.entries import Entry

_ONE_HOT_NUMBERS, LEAST_CATEGORIES = 2**24, 128
"""Categories stay indices. Only so many become one-hot that a fit holds this many such numbers."""
_LONG_VECTOR, _KEPT_OF_LONG = 256, 128
"""A few hundred returns cannot weigh more numbers than the second, and a fit on them is slow."""
_MOST_ACTIONS = 32
"""Products with more columns of the action than this would match the returns by chance."""


def relevance(
    episodes: Iterable[np.ndarray], returns: np.ndarray, actions: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """(D,) how well each column, in arrays (T, D), tells the `returns`.

    That is by its sum or its last value, or by its sum when multiplied with a column of the
    encoded `actions` (T - 1, A): a price pays only those who bought.
    """
    if not (actions and actions[0].shape[1] <= _MOST_ACTIONS):
        actions = [np.zeros((0, 0))] * len(returns)
    usual = np.mean([each.sum(axis=0) / max(len(each), 1) for each in actions], axis=0)
    summaries = np.array(
        [
            [
                seen.sum(axis=0, dtype=np.float64),
                seen[-1],
                *((acted - usual).T @ seen[: len(acted)]),
            ]
            for seen, acted in zip(episodes, actions, strict=True)
        ]
    )
    summaries -= summaries.mean(axis=0)
    fit = np.einsum("n,nkd->kd", returns - returns.mean(), summaries) ** 2
    fit /= np.einsum("nkd,nkd->kd", summaries, summaries) + 1e-12
    fit[2:] -= 2 * np.log(1 + len(usual)) * returns.var()  # what the best of so many gets by chance
    return fit.max(axis=0)


def is_long_vector(entry: Entry) -> bool:
    """Whether `entry` has too many numbers for all of them to be read."""
    return not entry.sizes and len(entry.shape) == 1 and entry.width > _LONG_VECTOR


def idle_numbers(
    root: str,
    entries: Sequence[Entry],
    stacked: Sequence[Tree],
    returns: np.ndarray,
    actions: Sequence[np.ndarray],
) -> np.ndarray:
    """The columns of long vectors that tell least of the `returns`."""
    idle, edge = [np.zeros(0, int)], 0
    for entry in entries:
        if is_long_vector(entry):
            rows = (entry.checked(trees.stacked_leaf(t, entry.path, root), root) for t in stacked)
            ranked = np.argsort(-relevance(rows, returns, actions), kind="stable")
            idle.append(edge + ranked[_KEPT_OF_LONG:])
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
