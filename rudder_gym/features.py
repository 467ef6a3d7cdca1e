"""From observations and actions of any supported space to scaled float vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from rudder_gym import pictures, trees
from rudder_gym.episodes import ARRAY_SPACES, category_range, require_finite
from rudder_gym.trees import Path, Tree

FeatureFunction = Callable[[Tree], ArrayLike]
MAX_FEATURES = 20_000
_ROWS_FOR_MEDIAN = 20_000
FARTHEST = 8.0
"""Encoded values are clipped to this size: no model knows what lies farther from its data."""
_GLITCH = 100.0
"""A reading this many times as far out as nearly all others does not set its column's scale."""
_FUNCTION_RULE = "the feature function must return equally many numbers for every observation"


@dataclass(frozen=True)
class Entry:
    """One leaf of a space: numbers of some shape, or categories when `sizes` is not empty."""

    path: Path
    shape: tuple[int, ...]
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()

    @classmethod
    def of(cls, path: Path, space: Any) -> Entry:
        """Describe the leaf `space`. A picture is described as it is after pooling."""
        shape = tuple(map(int, space.shape))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            starts, sizes = (tuple(np.ravel(part).tolist()) for part in category_range(space))
            return cls(path, shape, starts, sizes)
        return cls(path, pictures.pooled_shape(shape) if pictures.is_picture(space) else shape)

    @property
    def width(self) -> int:
        """How many columns the entry becomes."""
        return sum(self.sizes) or math.prod(self.shape)

    def element_names(self, root: str) -> list[str]:
        """The name of each number or category in the entry."""
        name = trees.path_name(root, self.path)
        if math.prod(self.shape) == 1:
            return [name]
        return [f"{name}{list(index)}" for index in np.ndindex(self.shape)]

    def column_names(self, root: str) -> list[str]:
        """The name of each of `columns`."""
        names = self.element_names(root)
        if not self.sizes:
            return names
        choices = zip(names, self.starts, self.sizes, strict=True)
        return [f"({name}={start + i})" for name, start, size in choices for i in range(size)]

    def columns(self, tree: Tree, root: str) -> np.ndarray:
        """The entry's unscaled values in a stacked tree, shape (N, width); categories one-hot."""
        values = trees.stacked_leaf(tree, self.path, root)
        if values[0].size != math.prod(self.shape):
            if pictures.pooled_shape(values.shape[1:]) != self.shape:
                raise ValueError(
                    f"{trees.path_name(root, self.path)} has shape {values.shape[1:]}, "
                    f"but the model needs {self.shape}"
                )
            values = pictures.pool(values)
        values = values.reshape(len(values), -1)
        if not self.sizes:
            return values
        blocks = [
            values[:, position, None] == np.arange(start, start + size)
            for position, (start, size) in enumerate(zip(self.starts, self.sizes, strict=True))
        ]
        one_hot = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
        if np.count_nonzero(one_hot) != values.size:
            bad = values[one_hot.sum(axis=1) != len(blocks)][0].squeeze()
            raise ValueError(f"{trees.path_name(root, self.path)} is {bad}, outside the space")
        return one_hot


def select_entries(space: gym.Space, root: str, keys: Sequence[str] | None = None) -> list[Entry]:
    """The entries of `space` that a model uses.

    These are the ones under `keys` (dotted paths such as "inventory.log"); without keys, all but
    the pictures, unless there is nothing else.
    """
    found = dict(trees.leaves(space))
    if keys is not None:
        unknown = [key for key in keys if not any(_is_under(path, key) for path in found)]
        if unknown:
            names = [".".join(map(str, path)) for path in found if path]
            raise ValueError(f"the {root} has no entry {unknown[0]!r}; it has {names}")
        found = {p: leaf for p, leaf in found.items() if any(_is_under(p, key) for key in keys)}
    elif not all(map(pictures.is_picture, found.values())):
        found = {path: leaf for path, leaf in found.items() if not pictures.is_picture(leaf)}
    for path, leaf in found.items():
        if not isinstance(leaf, ARRAY_SPACES):
            raise ValueError(
                f"{trees.path_name(root, path)} has the unsupported space {leaf}. Box, Discrete, "
                "MultiDiscrete, MultiBinary, Dict and Tuple are supported; leave other "
                "observation entries out with keys=[...], or pass features=function"
            )
    entries = [Entry.of(path, leaf) for path, leaf in found.items()]
    width = sum(entry.width for entry in entries)
    if not 0 < width <= MAX_FEATURES:
        raise ValueError(
            f"the {root} has {width:,} features, but 1 to {MAX_FEATURES:,} are supported; "
            "choose entries with keys=[...], or pass features=function"
        )
    return entries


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

    @classmethod
    def fit(
        cls,
        root: str,
        space: gym.Space,
        stacked: Sequence[Tree],
        keys: Sequence[str] | None = None,
        function: FeatureFunction | None = None,
    ) -> Encoder:
        """Measure the scales on `stacked`, one stacked tree per episode."""
        entries = [] if function else select_entries(space, root, keys)
        unscaled = cls(root, entries, function, np.empty(0), np.empty(0), np.empty(0))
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
        return replace(unscaled, kept=kept, offset=offset[kept], factor=1 / spread[kept])

    def __call__(self, stacked: Tree) -> np.ndarray:
        """Encode a stacked tree of N values; the result has shape (N, width)."""
        scaled = (self._raw(stacked)[:, self.kept] - self.offset) * self.factor
        return np.maximum(np.minimum(scaled, FARTHEST), -FARTHEST).astype(np.float32)

    @property
    def width(self) -> int:
        """The length of an encoded vector."""
        return len(self.kept)

    @cached_property
    def names(self) -> list[str]:
        """What each column of an encoded vector is, as in `observation.cell[0]` or `(action=2)`."""
        if self.function:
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
                if inside.sum() > 2:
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

    def to_state(self) -> dict[str, Any]:
        """Everything but the feature function, as plain values and arrays."""
        scales = {"kept": self.kept, "offset": self.offset, "factor": self.factor}
        return {"root": self.root, "entries": [asdict(entry) for entry in self.entries], **scales}

    @classmethod
    def from_state(cls, state: dict[str, Any], function: FeatureFunction | None = None) -> Encoder:
        """The inverse of `to_state`."""
        entries = [
            Entry(**{field: tuple(value) for field, value in entry.items()})
            for entry in state["entries"]
        ]
        return cls(**{**state, "entries": entries, "function": function})

    def _raw(self, stacked: Tree) -> np.ndarray:
        if self.function:
            blocks = [self._from_function(self.function, stacked)]
        else:
            blocks = [entry.columns(stacked, self.root) for entry in self.entries]
        values = np.concatenate(blocks, axis=1, dtype=np.float64)
        if not np.isfinite(values).all():
            names = [trees.path_name(self.root, entry.path) for entry in self.entries]
            for block, name in zip(blocks, names or ["the feature function"], strict=True):
                require_finite(block, name)
        return values

    def _from_function(self, function: FeatureFunction, stacked: Tree) -> np.ndarray:
        rows = [function(trees.at(stacked, t)) for t in range(_length(stacked))]
        try:
            values = np.array([np.ravel(row) for row in rows], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{_FUNCTION_RULE}: {error}") from None
        least = self.kept.max(initial=0) + 1
        if not least <= values.shape[1] <= MAX_FEATURES:
            raise ValueError(
                f"the feature function returned {values.shape[1]:,} numbers, "
                f"but {least:,.0f} to {MAX_FEATURES:,} are needed"
            )
        return values


def _is_under(path: Path, key: str) -> bool:
    return f"{'.'.join(map(str, path))}.".startswith(f"{key}.")


def _length(stacked: Tree) -> int:
    return len(next(trees.leaves(stacked))[1])
