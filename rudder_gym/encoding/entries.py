"""The entries of a space that a model reads, and the columns that each becomes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Path
from rudder_gym.data import pictures
from rudder_gym.data.categories import UNKNOWN
from rudder_gym.data.episodes import ARRAY_SPACES, category_range, require_finite

MAX_FEATURES = 20_000
"""The most columns that an observation or an action may become, to bound a fit's memory."""


@dataclass(frozen=True)
class Entry:
    """One leaf of a space: numbers of some shape, or categories when `sizes` is not empty."""

    path: Path
    shape: tuple[int, ...]
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    labels: tuple[str, ...] = field(default=(), compare=False)  # of a space that names its values

    @classmethod
    def of(cls, path: Path, space: Any) -> Entry:
        """Describe the leaf `space`. A picture is described as it is after pooling."""
        shape = tuple(map(int, space.shape))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            starts, sizes = (tuple(np.ravel(part).tolist()) for part in category_range(space))
            return cls(path, shape, starts, sizes, tuple(getattr(space, "names", ())))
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
        if self.labels:
            return [f"({names[0]}={label})" for label in self.labels]
        choices = zip(names, self.starts, self.sizes, strict=True)
        return [f"({name}={start + i})" for name, start, size in choices for i in range(size)]

    def checked(self, values: np.ndarray, root: str) -> np.ndarray:
        """N values of the entry as rows of its numbers, or of its categories' indices."""
        if values.size != len(values) * math.prod(self.shape):
            if pictures.pooled_shape(values.shape[1:]) != self.shape:
                raise ValueError(
                    f"{trees.path_name(root, self.path)} has shape {values.shape[1:]}, "
                    f"but the model needs {self.shape}"
                )
            values = pictures.pool(values)
        values, is_float = values.reshape(len(values), -1), values.dtype.kind == "f"
        if is_float and not np.isfinite(values).all():
            require_finite(values, trees.path_name(root, self.path))
        if not self.sizes:
            return values
        starts, sizes, first_columns = self._categories
        indices = values.astype(np.int64) - starts
        is_bad = indices.view(np.uint64) >= sizes  # a negative index becomes a huge one
        if is_float:
            is_bad |= values % 1 != 0
        if is_bad.any() and (is_bad := is_bad & (values != UNKNOWN)).any():
            name, value = trees.path_name(root, self.path), values[is_bad.any(axis=1)][0]
            raise ValueError(f"{name} is {value.squeeze()}, outside the space")
        return indices + first_columns if len(sizes) > 1 else indices

    def columns(self, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The `wanted` columns of `checked` rows, in order. Only those are made one-hot."""
        if not self.sizes:
            return rows if len(wanted) == rows.shape[1] else rows[:, wanted]
        if len(self.sizes) > 1:
            rows = rows[:, np.searchsorted(self._categories[2], wanted, "right") - 1]
        return rows == wanted

    @cached_property
    def _categories(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each choice's first value, its number of values, and its first column."""
        first_columns = np.cumsum((0, *self.sizes[:-1]))
        return np.array(self.starts), np.array(self.sizes, np.uint64), first_columns


def select_entries(space: gym.Space, root: str, keys: Sequence[str] | None = None) -> list[Entry]:
    """The entries of `space` that a model uses.

    These are the ones under `keys` (dotted paths such as "inventory.log"); without keys, all but
    the pictures, unless there is nothing else.
    """
    found = leaves_under(space, root, keys)
    if keys is None and not all(map(pictures.is_picture, found.values())):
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


def leaves_under(space: gym.Space, root: str, keys: Sequence[str] | None) -> dict[Path, Any]:
    """The leaves of `space` that are under `keys`, or without keys all of them."""
    found = dict(trees.leaves(space))
    for key in keys or ():
        if not any(_is_under(path, key) for path in found):
            names = [".".join(map(str, path)) for path in found if path]
            raise ValueError(f"the {root} has no entry {key!r}; it has {names}")
    if keys is None:
        return found
    return {path: leaf for path, leaf in found.items() if any(_is_under(path, k) for k in keys)}


def _is_under(path: Path, key: str) -> bool:
    return f"{'.'.join(map(str, path))}.".startswith(f"{key}.")
