"""Columns that are no honest features: identifiers, free text, row numbers and leaks."""

from __future__ import annotations

import numpy as np
import pandas as pd

_MIN_DISTINCT = 20
_DISTINCT_SHARE = 0.9
"""Text identifies rows or episodes if at least 20 of them, and 90%, have a text of their own."""
_MIN_COLLISIONS = 9
"""Whole numbers do if none repeats, where chance would repeat 9: that happens once in 10,000."""
_MIN_EPISODES = 24
_LEAK_R2 = 0.8
"""A column gives the outcome away if, in 24 episodes or more, it explains 80% of the variance."""
_BINS = 16


def why_no_feature(values: np.ndarray, edges: np.ndarray, max_categories: int) -> str:
    """Why these observed `values` would teach nothing, or "". Episodes begin at `edges`."""
    is_text = values.dtype == object
    is_filled = values != "" if is_text else ~np.isnan(values)
    if not np.delete(is_filled, edges[1:] - 1).any():
        return "empty"
    codes = pd.factorize(values)[0] if is_text else values
    firsts = edges[:-1]
    is_counted = np.ones(len(values), bool)
    is_counted[edges[1:] - 1] = False
    if (codes == np.repeat(codes[firsts], np.diff(edges))).all():
        is_counted = np.isin(np.arange(len(values)), firsts)
    counted = codes[is_counted & is_filled]
    if is_text:
        distinct = len(np.unique(counted))
        is_unique = distinct >= max(_MIN_DISTINCT, _DISTINCT_SHARE * len(counted))
        return "free text or an identifier" if is_unique or distinct > max_categories else ""
    if len(firsts) < 2 or len(counted) < 2 or (counted % 1).any():
        return ""
    is_dense = len(counted) ** 2 / 2 >= _MIN_COLLISIONS * (np.ptp(counted) + 1)
    return "a row number or an identifier" if is_dense and pd.Index(counted).is_unique else ""


def only_orders(values: np.ndarray) -> bool:
    """Whether numbers, in the order of the rows of several episodes, only rise or only fall."""
    changes = np.diff(values)
    return bool(np.count_nonzero(changes) >= _MIN_DISTINCT and changes.min() * changes.max() >= 0)


def gives_away(values: np.ndarray, edges: np.ndarray, returns: np.ndarray, is_text: bool) -> bool:
    """Whether observations show the `returns` before any action, or only just before the last."""
    if len(returns) < _MIN_EPISODES:
        return False
    shown = values[edges[:-1]]
    if (
        np.ptp(shown) == 0
        and (np.delete(values, [*edges[1:] - 2, *edges[1:] - 1]) == shown[0]).all()
    ):
        shown = values[edges[1:] - 2]
    is_commonest = returns == pd.Series(returns).mode()[0]
    targets = [returns, is_commonest * 1.0] if 0.1 < is_commonest.mean() < 0.9 else [returns]
    if not is_text and len(np.unique(shown)) > _BINS:
        count = min(_BINS, len(shown) // 4)
        shown = np.searchsorted(np.quantile(shown, np.linspace(0, 1, count + 1)[1:-1]), shown)
    groups = np.unique(shown, return_inverse=True)[1]
    return any(_held_out_r2(groups, target) >= _LEAK_R2 for target in targets)


def _held_out_r2(groups: np.ndarray, targets: np.ndarray) -> float:
    """Of the mean of each target's group, without that target."""
    counts, sums = np.bincount(groups)[groups], np.bincount(groups, targets)[groups]
    guesses = np.where(counts > 1, (sums - targets) / np.maximum(counts - 1, 1), targets.mean())
    return float(1 - np.mean((guesses - targets) ** 2) / targets.var()) if np.ptp(targets) else 0.0
