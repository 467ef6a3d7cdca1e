"""Nested observations and actions: dicts and tuples with arrays at the leaves."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

Tree = Any
Path = tuple[str | int, ...]
Batch = np.ndarray | list[Tree]
"""A value for each of several envs: the rows of an array where they can be, or else a list."""
# Most trees are one array. They are tested for first, as a test for a Mapping is slow.
_PLAIN = (np.ndarray, np.generic, int)
_PLAIN_SPACES = (spaces.Box, spaces.Discrete)
_RAGGED_SPACES = (spaces.Sequence, spaces.Graph, spaces.OneOf)


def stack(steps: Sequence[Tree] | np.ndarray, space: spaces.Space | None = None) -> Tree:
    """Turn one tree per step into one tree whose leaves have a leading axis of steps.

    If `space` is given, entries that may differ in shape become arrays of objects.
    """
    first = steps[0] if len(steps) else None
    if isinstance(space, _PLAIN_SPACES) and isinstance(first, _PLAIN):
        return np.array(steps)
    if isinstance(space, _RAGGED_SPACES):
        return np.fromiter(steps, object, len(steps))
    branches = dict(_branches(space))
    if isinstance(first, Mapping):
        return {key: stack([step[key] for step in steps], branches.get(key)) for key in first}
    if isinstance(first, tuple):
        columns = enumerate(zip(*steps, strict=True))
        return tuple(stack(column, branches.get(index)) for index, column in columns)
    return np.array(steps)


def concatenate(stacked: Sequence[Tree]) -> Tree:
    """Join stacked trees of one structure along their axis of steps."""
    first = stacked[0]
    if isinstance(first, Mapping):
        return {key: concatenate([tree[key] for tree in stacked]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(concatenate, zip(*stacked, strict=True)))
    return np.concatenate(stacked)


def nbytes(stacked: Tree) -> int:
    """The size of a stacked tree's arrays."""
    return sum(values.nbytes for _, values in leaves(stacked))


def unbatch(space: spaces.Space | None, batch: Tree, count: int) -> Batch:
    """A copy of each of the `count` values of `space` in a vector env's `batch`."""
    if isinstance(space, _PLAIN_SPACES) or not (
        isinstance(space, spaces.Tuple) or isinstance(batch, Mapping)
    ):
        is_array = isinstance(batch, np.ndarray) and batch.dtype != object
        return batch.copy() if is_array else list(map(snapshot, batch))
    branches = dict(_branches(space))
    keys = batch if isinstance(batch, Mapping) else branches
    parts = {key: unbatch(branches.get(key), batch[key], count) for key in keys}
    rows = zip(*parts.values(), strict=True) if parts else [()] * count
    if isinstance(space, spaces.Tuple):
        return list(rows)
    return [dict(zip(parts, row, strict=True)) for row in rows]


def take(batch: Batch, indices: np.ndarray) -> Batch:
    """The values of `batch` at `indices`."""
    return batch[indices] if isinstance(batch, np.ndarray) else [batch[i] for i in indices]


def replaced(batch: Batch, values: Mapping[int, Tree]) -> Batch:
    """`batch` with `values` at their indices. They keep their own types and shapes."""
    if values:
        batch = list(batch)
    for index, value in values.items():
        batch[index] = value
    return batch


def join(first: Batch, second: Batch) -> Batch:
    """The values of `first`, and then those of `second`."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.concatenate([first, second])
    return [*first, *second]


def _branches(space: spaces.Space | None) -> Iterable[tuple[Any, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        return space.items()
    return enumerate(space) if isinstance(space, spaces.Tuple) else ()


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Return a tree of the same structure with `function` applied to each leaf."""
    if isinstance(tree, _PLAIN):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple):
        branches = tuple(map_leaves(function, branch) for branch in tree)
        return (
            spaces.GraphInstance(*branches) if isinstance(tree, spaces.GraphInstance) else branches
        )
    return function(tree)


def at(tree: Tree, index: Any) -> Tree:
    """Index every leaf of a stacked tree along its first axis."""
    return map_leaves(lambda leaf: leaf[index], tree)


def length(stacked: Tree) -> int:
    """How many values a stacked tree holds."""
    return len(next(leaves(stacked))[1])


def runs(sizes: Sequence[int], target: int) -> list[slice]:
    """Slices that cut items of these `sizes` into runs whose total size is about `target`."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // target)) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sizes)])]


def snapshot(tree: Tree) -> Tree:
    """Copy a tree, so that an environment which reuses its arrays cannot change it."""
    if isinstance(tree, _PLAIN):
        return tree.copy() if isinstance(tree, np.ndarray) else tree
    return map_leaves(
        lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray | list) else leaf, tree
    )


def leaves(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of each leaf of a tree, or of a Dict or Tuple space."""
    if isinstance(tree, _PLAIN + _PLAIN_SPACES):
        yield path, tree
    elif isinstance(tree, Mapping | spaces.Dict):
        for key, branch in tree.items():
            yield from leaves(branch, (*path, key))
    elif isinstance(tree, tuple | spaces.Tuple):
        for index, branch in enumerate(tree):
            yield from leaves(branch, (*path, index))
    else:
        yield path, tree


def leaf(tree: Tree, path: Path, root: str) -> Any:
    """Return the leaf of one step's tree at `path`; errors call the tree `root`."""
    try:
        for key in path:
            tree = tree[key]
    except (KeyError, IndexError, TypeError):
        raise ValueError(f"{path_name(root, path)} is missing") from None
    return tree


def batch_leaf(batch: Batch, path: Path, root: str) -> np.ndarray:
    """The same for each value of `batch`, stacked."""
    return np.asarray([leaf(tree, path, root) for tree in batch] if path else batch)


def stacked_leaf(tree: Tree, path: Path, root: str) -> np.ndarray:
    """Return the leaf of a stacked tree at `path`; errors call the tree `root`."""
    for key in path:
        if isinstance(tree, np.ndarray) and isinstance(key, int) and tree.ndim > 1:
            tree = tuple(tree.swapaxes(0, 1))  # Tuple spaces admit lists and arrays as values
        try:
            tree = tree[key]
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"{path_name(root, path)} is missing") from None
    if isinstance(tree, np.ndarray):
        return tree
    if isinstance(tree, Mapping):
        raise ValueError(f"{path_name(root, path)} should be an array, not a dict of {list(tree)}")
    return np.stack(tree, axis=1) if isinstance(tree, tuple) else tree


def path_name(root: str, path: Path) -> str:
    """Name a leaf for people, as in `observation.inventory.log`."""
    return ".".join(map(str, (root, *path)))


def from_leaves(space: spaces.Space, values: Mapping[Path, Any], path: Path = ()) -> Tree:
    """Build a tree with the structure of `space` from its leaves by path."""
    if isinstance(space, spaces.Dict):
        return {key: from_leaves(branch, values, (*path, key)) for key, branch in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(from_leaves(branch, values, (*path, i)) for i, branch in enumerate(space))
    if path not in values:
        raise ValueError(f"{path_name('entry', path)} is missing")
    return values[path]


def from_paths(values: Mapping[Path, Any]) -> Tree:
    """The tree with these leaves. Branches that are numbered from 0 make a tuple."""
    if () in values:
        return values[()]
    groups: dict[str | int, dict[Path, Any]] = {}
    for (key, *rest), value in values.items():
        groups.setdefault(key, {})[tuple(rest)] = value
    branches = {str(key): from_paths(group) for key, group in groups.items()}
    positions = list(map(str, range(len(branches))))
    return tuple(map(branches.get, positions)) if {*positions} == {*branches} != set() else branches


def as_space(tree: Tree) -> spaces.Space:
    """Turn a tree whose leaves are spaces into a space, keeping the order of its keys."""
    if isinstance(tree, dict):
        return spaces.Dict([(key, as_space(branch)) for key, branch in tree.items()])
    return spaces.Tuple(map(as_space, tree)) if isinstance(tree, tuple) else tree
