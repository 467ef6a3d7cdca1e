"""Shrinks pictures before they are remembered: an episode of MineRL 1.0 holds 12 GB of them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym import pictures, trees
from rudder_gym.entries import select_entries
from rudder_gym.episodes import ARRAY_SPACES
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.trees import Tree

_BLANK = np.zeros((pictures.POOLED_SIDE,) * 2, np.uint8)


class Thumbnails:
    """Pools the pictures that a built-in model reads, as it would itself, and blanks the others.

    It also blanks unread entries that are not arrays, which no file could hold.

    A user's own model or feature function may read anything, so it gets whole observations.

    Attributes:
        space: The space of the shrunk observations.
    """

    def __init__(self, model: ReturnModel, space: gym.Space) -> None:
        self.space = space
        self._is_read: dict[trees.Path, bool] = {}
        self._not_arrays: list[trees.Path] = []
        if not isinstance(model, BuiltInModel) or model.reads_whole_pictures:
            return
        read = {entry.path for entry in select_entries(space, "observation", model.keys)}
        leaves = dict(trees.leaves(space))
        self._is_read = {p: p in read for p, leaf in leaves.items() if pictures.is_picture(leaf)}
        self._not_arrays = [p for p, leaf in leaves.items() if not isinstance(leaf, ARRAY_SPACES)]
        for path in self._is_read:
            low, high = (
                self._shrink(path, bound) for bound in (leaves[path].low, leaves[path].high)
            )
            leaves[path] = spaces.Box(low, high, dtype=low.dtype.type)
        leaves.update(dict.fromkeys(self._not_arrays, spaces.Text(1, min_length=0)))
        self.space = trees.as_space(trees.from_leaves(space, leaves))

    def __call__(self, observation: Tree) -> Tree:
        """`observation` with its pictures shrunk."""
        if not (self._is_read or self._not_arrays):
            return observation
        leaves = {p: trees.leaf(observation, p, "observation") for p, _ in trees.leaves(self.space)}
        leaves.update(dict.fromkeys(self._not_arrays, ""))
        leaves.update({path: self._shrink(path, leaves[path]) for path in self._is_read})
        return trees.from_leaves(self.space, leaves)

    def _shrink(self, path: trees.Path, picture: np.ndarray) -> np.ndarray:
        return pictures.pool(np.asarray(picture)[None])[0] if self._is_read[path] else _BLANK
