"""From observations and actions of any supported space to scaled float vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rudder_gym._util import trees
from rudder_gym._util.trees import Batch, Tree
from rudder_gym.data.episodes import ARRAY_SPACES, require_finite
from rudder_gym.encoding import screening
from rudder_gym.encoding.entries import MAX_FEATURES, Entry, select_entries

FeatureFunction = Callable[[Tree], ArrayLike]
_ROWS_FOR_MEDIAN = 20_000
"""Medians and quantiles are estimated on about this many steps at most."""
_COLUMNS_AT_ONCE = 64
"""They are computed for this many columns at a time, to bound the float64 copy."""
_JOINED_NUMBERS = 2**17
"""Short episodes are encoded in batches of about this many values, to save numpy call overhead."""
CLIP = 8.0
"""Encoded values are clipped to [-8, 8], so that no model extrapolates far beyond its data."""
_ROBUST_QUANTILE = 0.995
_OUTLIER_RATIO = 100.0
"""A column is scaled by max |x - median|, or by its 99.5% quantile if the max is over 100 times
that quantile."""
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
    farthest: float = CLIP

    @classmethod
    def fit(
        cls,
        root: str,
        space: gym.Space,
        stacked: Sequence[Tree],
        keys: Sequence[str] | None = None,
        function: FeatureFunction | None = None,
        returns: np.ndarray | None = None,
        screens_features: bool = False,
        actions: Iterable[np.ndarray] = (),
    ) -> Encoder:
        """Measure the scales on `stacked`, one stacked tree per episode.

        If there are too many categories to make one-hot, those that correlate most with `returns`
        are kept. With `screens_features`, long vectors are screened in the same way, also by their
        products with the encoded `actions`.
        """
        entries = [] if function else select_entries(space, root, keys)
        offered, is_screened = screening.offered_columns(root, entries, stacked, returns)
        if screens_features and returns is not None and any(map(screening.is_long_vector, entries)):
            dropped = screening.irrelevant_columns(root, entries, stacked, returns, list(actions))
            offered = np.setdiff1d(offered, dropped)
        unscaled = cls(root, entries, function, offered, np.empty(0), np.empty(0), is_screened)
        stride = 1 + sum(map(trees.length, stacked)) // _ROWS_FOR_MEDIAN
        lows: list[np.ndarray] = []
        highs, samples = [], list[np.ndarray]()
        try:
            for values, edges in unscaled._raw_runs(stacked):
                if lows and len(lows[0]) != values.shape[1]:
                    raise ValueError(_FUNCTION_RULE)
                lows.append(values.min(axis=0))
                highs.append(values.max(axis=0))
                for start, stop in pairwise(edges):
                    first = start + len(samples) % stride % (stop - start)
                    samples.append(values[first:stop:stride].copy())
        except ValueError as error:
            raise ValueError(f"episode {len(samples)}: {error}") from None
        offset, spread = _scales(
            np.min(lows, axis=0), np.max(highs, axis=0), np.concatenate(samples)
        )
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
            return np.zeros((trees.length(stacked), 1), np.float32)
        return self._scaled(self._raw(stacked))

    def of_each(self, stacked: Sequence[Tree]) -> list[np.ndarray]:
        """The same for each of `stacked`."""
        if not (self.function or self.entries):
            return list(map(self, stacked))
        runs = ((self._scaled(values), edges) for values, edges in self._raw_runs(stacked))
        return [values[start:stop] for values, edges in runs for start, stop in pairwise(edges)]

    def of_steps(self, steps: Batch) -> np.ndarray:
        """Encode N values. Entries that are not read are not touched."""
        if self.function:
            return self._scaled(
                self._from_function([trees.map_leaves(_as_numpy, s) for s in steps])
            )
        if not self.entries:
            return np.zeros((len(steps), 1), np.float32)
        leaves = (trees.batch_leaf(steps, entry.path, self.root) for entry in self.entries)
        return self._scaled(self._from_entries(leaves))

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

    @cached_property
    def is_category(self) -> np.ndarray:
        """(width,) whether each column is the one-hot indicator of a category."""
        if not self.entries:
            return np.zeros(self.width, bool)
        is_categorical = [bool(entry.sizes) for entry in self.entries]
        return np.repeat(is_categorical, [entry.width for entry in self.entries])[self.kept]

    def category_numbers(self) -> dict[str, np.ndarray]:
        """For each choice among 3 or more categories, weights (width,) that give its value."""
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
        if self._is_one_hot:
            return values.astype(np.float32)
        scaled = (values[:, self.kept] if self.function else values) - self.offset
        scaled *= self.factor
        np.minimum(scaled, self.farthest, out=scaled)
        return np.maximum(scaled, -self.farthest, out=scaled).astype(np.float32)

    @cached_property
    def _is_one_hot(self) -> bool:
        """Whether all columns are categories, which scaling would leave as they are."""
        is_categorical = bool(self.entries) and all(entry.sizes for entry in self.entries)
        return is_categorical and not self.offset.any() and bool((self.factor == 1).all())

    def _raw(self, stacked: Tree) -> np.ndarray:
        if self.function:
            return self._from_function(_each_step(stacked))
        return self._from_entries(
            trees.stacked_leaf(stacked, e.path, self.root) for e in self.entries
        )

    def _raw_runs(self, stacked: Sequence[Tree]) -> Iterator[tuple[np.ndarray, list[int]]]:
        """`_raw` of a few episodes at a time, and the rows at which they start and end."""
        lengths = list(map(trees.length, stacked))
        width = max(1, self.width, sum(math.prod(entry.shape) for entry in self.entries))
        # A feature function is called step by step, so joining gains nothing.
        size = 1 if self.function else _JOINED_NUMBERS
        for run in trees.runs([length * width for length in lengths], size):
            if len(stacked[run]) > 1 and (joined := self._raw_joined(stacked[run])) is not None:
                yield joined, [0, *accumulate(lengths[run])]
            else:
                yield from ((own, [0, len(own)]) for own in map(self._raw, stacked[run]))

    def _raw_joined(self, stacked: Sequence[Tree]) -> np.ndarray | None:
        """None if that fails. They are then read one by one, so that an error names its episode."""
        try:
            return self._from_entries(
                np.concatenate([trees.stacked_leaf(tree, e.path, self.root) for tree in stacked])
                for e in self.entries
            )
        except ValueError:
            return None

    def _from_entries(self, leaves: Iterable[np.ndarray]) -> np.ndarray:
        parts = zip(self.entries, leaves, self._kept_of_each, strict=True)
        blocks = [entry.columns(entry.checked(v, self.root), kept) for entry, v, kept in parts]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1, dtype=np.float64)

    @cached_property
    def _kept_of_each(self) -> list[np.ndarray]:
        edges = np.cumsum([0, *(entry.width for entry in self.entries)])
        return [self.kept[(self.kept >= a) & (self.kept < b)] - a for a, b in pairwise(edges)]

    def _from_function(self, steps: Sequence[Tree]) -> np.ndarray:
        assert self.function
        return _apply(self.function, steps, self.kept.max(initial=0) + 1)


def _scales(low: np.ndarray, high: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's centre and spread, from its extremes (D,) and a `sample` (N, D)."""
    continuous = np.flatnonzero(((sample != low) & (sample != high)).any(axis=0))
    offset = low.astype(np.float64)
    spread = high - offset
    for start in range(0, len(continuous), _COLUMNS_AT_ONCE):
        columns = continuous[start : start + _COLUMNS_AT_ONCE]
        values = np.ascontiguousarray(sample[:, columns].T, np.float64)
        centre = np.median(values, axis=1)
        largest = np.maximum(high[columns] - centre, centre - low[columns])
        distances = np.abs(values - centre[:, None])
        robust = np.quantile(distances, _ROBUST_QUANTILE, 1, method="lower")
        has_outlier = (robust > 0) & (largest > _OUTLIER_RATIO * robust)
        offset[columns], spread[columns] = centre, np.where(has_outlier, robust, largest)
    return offset, spread


def count_features(
    root: str,
    space: gym.Space,
    stacked: Tree,
    keys: Sequence[str] | None = None,
    function: FeatureFunction | None = None,
) -> int:
    """An estimate of the encoder's width on much data. Raises if `stacked` cannot be read."""
    if function:
        return _apply(function, _each_step(stacked), 1).shape[1]
    entries = select_entries(space, root, keys)
    for entry in entries:
        entry.checked(trees.stacked_leaf(stacked, entry.path, root), root)
    categories = sum(sum(entry.sizes) for entry in entries)
    return sum(entry.width for entry in entries) - max(0, categories - screening.MIN_CATEGORIES)


def _apply(function: FeatureFunction, steps: Sequence[Tree], min_width: int) -> np.ndarray:
    rows = [function(step) for step in steps]
    try:
        values = np.array([np.ravel(row) for row in rows], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{_FUNCTION_RULE}: {error}") from None
    if not min_width <= values.shape[1] <= MAX_FEATURES:
        raise ValueError(
            f"the feature function returned {values.shape[1]:,} numbers, "
            f"but {min_width:,.0f} to {MAX_FEATURES:,} are needed"
        )
    require_finite(values, "the feature function")
    return values


def _each_step(stacked: Tree) -> list[Tree]:
    return [trees.at(stacked, t) for t in range(trees.length(stacked))]


def _as_numpy(leaf: Any) -> Any:
    """`leaf` as a feature function would get it from a stacked episode."""
    return np.asarray(leaf)[()] if isinstance(leaf, list | int | float) else leaf
