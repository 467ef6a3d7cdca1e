"""Steps as long arrays, in the layout of D4RL and d3rlpy."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.archive import MAX_UNPACKED_BYTES, read_arrays
from rudder_gym._util.extras import require
from rudder_gym._util.files import replacing
from rudder_gym._util.trees import Tree
from rudder_gym.data.episodes import Episode, Episodes

SUFFIXES = (".npz", ".h5", ".hdf5")
_NEEDED = ("observations", "actions", "rewards")
_FLAGS = (("terminals", "terminations", "dones"), ("timeouts", "truncations"))
_READ = (*_NEEDED, "next_observations", *_FLAGS[0], *_FLAGS[1])
_MAX_CATEGORIES = 10_000
"""Integers from 0 are read as categories if they are all below this."""


def load_arrays(source: Mapping[str, Any] | Path) -> Episodes:
    """Cut arrays of N steps into episodes. An unfinished one at the end is left out."""
    given = _nested(_read(source)) if isinstance(source, Path) else source
    arrays = {name: trees.map_leaves(np.asarray, given[name]) for name in _READ if name in given}
    if lacking := [name for name in _NEEDED if name not in arrays]:
        raise ValueError(f"there is no array {lacking[0]!r}; there are {list(given)}")
    rewards = _as_vector(arrays["rewards"], "rewards")
    for path, values in trees.leaves(arrays):
        if values.shape[:1] != rewards.shape or values.dtype.kind not in "biuf":
            raise ValueError(
                f"{'.'.join(map(str, path))} must have numbers for each of the {len(rewards):,} "
                f"rewards, but has shape {values.shape} and dtype {values.dtype}"
            )
    terminated, truncated = (_flags(arrays, names, len(rewards)) for names in _FLAGS)
    stops = np.flatnonzero(terminated | truncated) + 1
    if not stops.size:
        raise ValueError("no episode ends: 'terminals' or 'timeouts' must mark their last steps")
    if left := len(rewards) - stops[-1]:
        warnings.warn(f"the last {left:,} steps end no episode, and are left out", stacklevel=3)
    seen, actions = arrays["observations"], trees.map_leaves(_indices, arrays["actions"])
    following = arrays.get("next_observations", seen)

    def one(index: int, start: int, stop: int) -> Episode:
        shown = {
            path: np.concatenate(
                [values[start:stop], trees.leaf(following, path, "next")[[stop - 1]]]
            )
            for path, values in trees.leaves(seen)
        }
        steps, is_cut = slice(start, stop), truncated[stop - 1]
        try:
            parts = trees.from_leaves(observed, shown), trees.at(actions, steps), rewards[steps]
            return Episode(*parts, truncated=is_cut, extras={"name": str(index)})
        except ValueError as error:
            raise ValueError(f"episode {index}, which begins at index {start}: {error}") from None

    ranges = {
        path: space_of(values, trees.leaf(following, path, "next_observations"))
        for path, values in trees.leaves(seen)
    }
    observed = trees.as_space(
        trees.from_leaves(trees.as_space(trees.map_leaves(space_of, seen)), ranges)
    )
    episodes = [one(index, *span) for index, span in enumerate(pairwise([0, *stops]))]
    return Episodes(episodes, observed, trees.as_space(trees.map_leaves(space_of, actions)))


def space_of(*arrays: np.ndarray) -> spaces.Space:
    """The space of stacked values. A single whole number from 0 is taken for a category."""
    first = arrays[0]
    if first.dtype.kind in "iu" and first.ndim == 1:
        low, high = min(each.min() for each in arrays), max(each.max() for each in arrays)
        if low >= 0 and high < _MAX_CATEGORIES:
            return spaces.Discrete(int(high) + 1)
    if first.dtype in (np.uint8, bool):
        return spaces.Box(0, 1 if first.dtype == bool else 255, first.shape[1:], first.dtype.type)
    return spaces.Box(-np.inf, np.inf, first.shape[1:], np.float64)


def _indices(actions: np.ndarray) -> np.ndarray:
    return actions[:, 0] if actions.dtype.kind in "iu" and actions.shape[1:] == (1,) else actions


def _as_vector(values: Any, name: str) -> np.ndarray:
    if np.ndim(values) == 0 or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have shape (N,) or (N, 1), got {np.shape(values)}")
    return values.ravel()


def _flags(arrays: Mapping[str, Any], names: tuple[str, ...], count: int) -> np.ndarray:
    found = [_as_vector(arrays[name], name) for name in names if name in arrays]
    return found[0] > 0 if found else np.zeros(count, bool)


def _read(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".npz":
        return read_arrays(path, prefixes=_READ)
    h5py, found = require("h5py", extra="tables"), {}
    with h5py.File(path) as file:
        # This follows no links. External and virtual datasets are skipped: they read other files.
        file.visititems(lambda name, item: found.update({name: item}))
        found = {
            name: item
            for name, item in found.items()
            if name.startswith(_READ) and isinstance(item, h5py.Dataset)
            if not (item.external or item.is_virtual)
        }
        if (size := sum(item.nbytes for item in found.values())) > MAX_UNPACKED_BYTES:
            raise ValueError(f"{path} has {size:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}")
        return {name: item[()] for name, item in found.items()}


def _nested(flat: Mapping[str, np.ndarray]) -> dict[str, Tree]:
    nested: dict[str, Tree] = {}
    for name, values in flat.items():
        *branches, leaf = name.split("/")
        branch = nested
        for key in branches:
            branch = branch.setdefault(key, {})
        branch[leaf] = values
    return nested


def as_arrays(episodes: Episodes) -> dict[str, Tree]:
    """The inverse of `load_arrays`."""

    def joined(root: str, steps: slice) -> Tree:
        space = getattr(episodes, f"{root}_space")
        leaves = {
            path: np.concatenate(
                [trees.stacked_leaf(getattr(e, f"{root}s"), path, root)[steps] for e in episodes]
            )
            for path, _ in trees.leaves(space)
        }
        return trees.from_leaves(space, leaves)

    lengths = [len(episode) for episode in episodes]
    is_last = np.isin(np.arange(sum(lengths)), np.cumsum(lengths) - 1)
    is_cut = np.repeat([episode.truncated for episode in episodes], lengths)
    return {
        "observations": joined("observation", slice(-1)),
        "next_observations": joined("observation", slice(1, None)),
        "actions": joined("action", slice(None)),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "terminals": is_last & ~is_cut,
        "timeouts": is_last & is_cut,
    }


def save_arrays(episodes: Episodes, path: Path) -> None:
    """Write `as_arrays` to an .npz or HDF5 file. A nested entry is named `observations/key`."""
    flat: dict[str, Any] = {"/".join(map(str, p)): v for p, v in trees.leaves(as_arrays(episodes))}
    if strange := [name for name, values in flat.items() if values.dtype.kind not in "biuf"]:
        raise ValueError(f"{strange[0]} is not of numbers, so it cannot be saved as an array")
    with replacing(path) as partial:
        if path.suffix.lower() == ".npz":
            with partial.open("wb") as file:
                np.savez_compressed(file, **flat)
        else:
            with require("h5py", extra="tables").File(partial, "w") as file:
                file.update(flat)
