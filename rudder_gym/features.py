"""From observations and actions of any supported space to scaled float vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rudder_gym import trees
from rudder_gym.entries import MAX_FEATURES, Entry, select_entries
from rudder_gym.episodes import ARRAY_SPACES, require_finite
from rudder_gym.trees import Tree

FeatureFunction = Callable[[Tree], ArrayLike]
_ONE_HOT_NUMBERS, _LEAST_CATEGORIES = 2**24, 128
"""Categories stay indices. Only so many become one-hot that a fit holds this many such numbers."""
_ROWS_FOR_MEDIAN = 20_000
FARTHEST = 8.0
"""Encoded values are clipped to this size: no model knows what lies farther from its data."""
_GLITCH = 100.0
"""A reading this many times as far out as nearly all others does not set its column's scale."""
_FUNCTION_RULE = "the feature function must return equally many numbers for every observation"


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns observations, or actions, into float32 vectors whose units do not matter.

    On the data it was fitted to, a two-valued column becomes 0 or 1, and any other is centred on
    its median and scaled into [-1, 1]. Columns that never varied are dropped; if none varied, one
    column of zeros remains.
    """

    root: str
    entries: list[Entry]
    function: FeatureFunction | None
    kept: np.ndarray
    offset: np.ndarray
    factor: np.ndarray
    is_screened: bool = False
    farthest: float = FARTHEST

    @classmethod
    def fit(
        cls,
        root: str,
        space: gym.Space,
        stacked: Sequence[Tree],
        keys: Sequence[str] | None = None,
        function: FeatureFunction | None = None,
        returns: np.ndarray | None = None,
    ) -> Encoder:
        """Measure the scales on `stacked`, one stacked tree per episode.

        Of too many categories to make one-hot, those that tell most of `returns` are kept.
        """
        entries = [] if function else select_entries(space, root, keys)
        offered, is_screened = _offered_columns(root, entries, stacked, returns)
        unscaled = cls(root, entries, function, offered, np.empty(0), np.empty(0), is_screened)
        stride = 1 + sum(map(_length, stacked)) // _ROWS_FOR_MEDIAN
        lows: list[np.ndarray] = []
        highs, samples = [], []
        for index, tree in enumerate(stacked):
            try:
                values = unscaled._raw(tree)
            except ValueError as error:
                raise ValueError(f"episode {index}: {error}") from None
            if lows and len(lows[0]) != values.shape[1]:
                raise ValueError(f"episode {index}: {_FUNCTION_RULE}")
            lows.append(values.min(axis=0))
            highs.append(values.max(axis=0))
            samples.append(values[index % stride % len(values) :: stride].copy())
        low, high, sample = np.min(lows, axis=0), np.max(highs, axis=0), np.concatenate(samples)
        two_valued = ((sample == low) | (sample == high)).all(axis=0)
        offset = np.where(two_valued, low, np.median(sample, axis=0))
        spread = np.maximum(high - offset, offset - low)
        nearly_all = np.quantile(np.abs(sample - offset), 0.995, axis=0, method="lower")
        spread = np.where((nearly_all > 0) & (spread > _GLITCH * nearly_all), nearly_all, spread)
        kept = np.flatnonzero(spread > 0)
        if not kept.size:
            return replace(unscaled, kept=np.zeros(1, int), offset=np.zeros(1), factor=np.zeros(1))
        columns = kept if function else offered[kept]
        return replace(unscaled, kept=columns, offset=offset[kept], factor=1 / spread[kept])

    @classmethod
    def of_nothing(cls, root: str) -> Encoder:
        """An encoder that reads no entry, and gives one column of zeros."""
        return cls(root, [], None, np.zeros(1, int), np.zeros(1), np.zeros(1))

    def __call__(self, stacked: Tree) -> np.ndarray:
        """Encode a stacked tree of N values; the result has shape (N, width)."""
        if not (self.function or self.entries):
            return np.zeros((_length(stacked), 1), np.float32)
        return self._scaled(self._raw(stacked))

    def of_steps(self, steps: Sequence[Tree]) -> np.ndarray:
        """Encode N values that are not stacked. Entries that are not read are not touched."""
        if self.function:
            return self._scaled(
                self._from_function([trees.map_leaves(_as_numpy, s) for s in steps])
            )
        if not self.entries:
            return np.zeros((len(steps), 1), np.float32)
        leaves = [[trees.leaf(s, e.path, self.root) for s in steps] for e in self.entries]
        return self._scaled(self._from_entries(map(np.array, leaves)))

    @property
    def width(self) -> int:
        """The length of an encoded vector."""
        return len(self.kept)

    @cached_property
    def names(self) -> list[str]:
        """What each column of an encoded vector is, as in `observation.cell[0]` or `(action=2)`."""
        if not self.entries:
            return [f"features[{column}]" for column in self.kept]
        every = [name for entry in self.entries for name in entry.column_names(self.root)]
        return [every[column] for column in self.kept]

    def category_numbers(self) -> dict[str, np.ndarray]:
        """For each choice among 3 or more categories, the weights (width,) that give its number."""
        found, edge = {}, 0
        for entry in self.entries:
            names = entry.element_names(self.root) if entry.sizes else []
            for name, start, size in zip(names, entry.starts, entry.sizes, strict=True):
                inside = (self.kept >= edge) & (self.kept < edge + size)
                if inside.sum() > 2 and not self.is_screened:
                    found[name] = inside * (self.kept - edge + start)
                edge += size
            edge += 0 if entry.sizes else entry.width
        return found

    def check(self, space: gym.Space) -> None:
        """Raise a ValueError unless `space` has every entry that this encoder reads."""
        found = dict(trees.leaves(space))
        for entry in self.entries:
            name, leaf = trees.path_name(self.root, entry.path), found.get(entry.path)
            if leaf is None:
                raise ValueError(f"the model needs {name}, which the {self.root} space lacks")
            if not isinstance(leaf, ARRAY_SPACES) or Entry.of(entry.path, leaf) != entry:
                needed = f"{entry.sizes} categories" if entry.sizes else f"shape {entry.shape}"
                raise ValueError(f"the model needs {name} with {needed}, but its space is {leaf}")
            labels = Entry.of(entry.path, leaf).labels
            if labels and entry.labels and labels != entry.labels:
                raise ValueError(f"the model needs {name} to be {entry.labels}, but it is {labels}")

    def to_state(self) -> dict[str, Any]:
        """Everything but the feature function, as plain values and arrays."""
        scales = {name: getattr(self, name) for name in ("kept", "offset", "factor", "farthest")}
        return {"root": self.root, "entries": [asdict(entry) for entry in self.entries], **scales}

    @classmethod
    def from_state(cls, state: dict[str, Any], function: FeatureFunction | None = None) -> Encoder:
        """The inverse of `to_state`."""
        entries = [
            Entry(**{field: tuple(value) for field, value in entry.items()})
            for entry in state["entries"]
        ]
        return cls(**{**state, "entries": entries, "function": function})

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        scaled = ((values[:, self.kept] if self.function else values) - self.offset) * self.factor
        return np.maximum(np.minimum(scaled, self.farthest), -self.farthest).astype(np.float32)

    def _raw(self, stacked: Tree) -> np.ndarray:
        if self.function:
            return self._from_function(_each_step(stacked))
        return self._from_entries(
            trees.stacked_leaf(stacked, e.path, self.root) for e in self.entries
        )

    def _from_entries(self, leaves: Iterable[np.ndarray]) -> np.ndarray:
        parts = zip(self.entries, leaves, self._kept_of_each, strict=True)
        blocks = [entry.columns(entry.checked(v, self.root), kept) for entry, v, kept in parts]
        return np.concatenate(blocks, axis=1, dtype=np.float64)

    @cached_property
    def _kept_of_each(self) -> list[np.ndarray]:
        edges = np.cumsum([0, *(entry.width for entry in self.entries)])
        return [self.kept[(self.kept >= a) & (self.kept < b)] - a for a, b in pairwise(edges)]

    def _from_function(self, steps: Sequence[Tree]) -> np.ndarray:
        assert self.function
        return _apply(self.function, steps, self.kept.max(initial=0) + 1)


def count_features(
    root: str,
    space: gym.Space,
    stacked: Tree,
    keys: Sequence[str] | None = None,
    function: FeatureFunction | None = None,
) -> int:
    """About how many columns an encoder makes of long play. Raises if `stacked` cannot be read."""
    if function:
        return _apply(function, _each_step(stacked), 1).shape[1]
    entries = select_entries(space, root, keys)
    for entry in entries:
        entry.checked(trees.stacked_leaf(stacked, entry.path, root), root)
    categories = sum(sum(entry.sizes) for entry in entries)
    return sum(entry.width for entry in entries) - max(0, categories - _LEAST_CATEGORIES)


def _offered_columns(
    root: str, entries: Sequence[Entry], stacked: Sequence[Tree], returns: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """The columns to measure, and whether categories that were seen are left out of them."""
    is_category = np.repeat([bool(e.sizes) for e in entries], [e.width for e in entries]) > 0
    most = max(_LEAST_CATEGORIES, _ONE_HOT_NUMBERS // sum(map(_length, stacked)))
    if is_category.sum() <= _LEAST_CATEGORIES:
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


def _apply(function: FeatureFunction, steps: Sequence[Tree], least: int) -> np.ndarray:
    rows = [function(step) for step in steps]
    try:
        values = np.array([np.ravel(row) for row in rows], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{_FUNCTION_RULE}: {error}") from None
    if not least <= values.shape[1] <= MAX_FEATURES:
        raise ValueError(
            f"the feature function returned {values.shape[1]:,} numbers, "
            f"but {least:,.0f} to {MAX_FEATURES:,} are needed"
        )
    require_finite(values, "the feature function")
    return values


def _each_step(stacked: Tree) -> list[Tree]:
    return [trees.at(stacked, t) for t in range(_length(stacked))]


def _as_numpy(leaf: Any) -> Any:
    """`leaf` as a feature function would get it from a stacked episode."""
    return np.asarray(leaf)[()] if isinstance(leaf, list | int | float) else leaf


def _length(stacked: Tree) -> int:
    return len(next(trees.leaves(stacked))[1])
