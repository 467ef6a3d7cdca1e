"""Spaces that stable-baselines3 accepts, for environments with nested ones."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Tree
from rudder_gym.data import pictures
from rudder_gym.data.episodes import category_range
from rudder_gym.wrappers.base import StepResult, Wrapper

_LEVELS = np.array([-1, -1 / 4, -1 / 16, -1 / 64, 0, 1 / 64, 1 / 16, 1 / 4, 1])
"""Shares of a Box's half-range. They grow fourfold, so that a camera has fine and coarse turns."""
_VECTOR = "vector"


class FlatSpaces(Wrapper):
    """Flattens nested observations and actions. It goes outside the reward wrappers.

    The observation is a Dict of the pictures, by dotted name, and one float32 "vector" with all
    else: categories one-hot, and whole-number counts as their signed log(1 + n).

    Actions made only of Boxes become one Box. Otherwise they become one MultiDiscrete, in which
    each number of a Box has nine levels: its centre, and 1/64, 1/16, 1/4 and all of the way to
    either bound.
    """

    def __init__(self, env: Any) -> None:
        self._record()
        Wrapper.__init__(self, env)
        seen = dict(trees.leaves(self.env.observation_space))
        self._pictures = {
            ".".join(map(str, path)) or "picture": path
            for path in seen
            if pictures.is_picture(seen[path])
        }
        self._others = {p: leaf for p, leaf in seen.items() if p not in self._pictures.values()}
        flat = {name: seen[path] for name, path in self._pictures.items()}
        if width := sum(map(spaces.flatdim, self._others.values())):
            flat[_VECTOR] = spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self.observation_space = spaces.Dict(flat)
        self._actions = dict(trees.leaves(self.env.action_space))
        self._continuous = all(isinstance(leaf, spaces.Box) for leaf in self._actions.values())
        if self._continuous:
            self.action_space = spaces.flatten_space(spaces.Tuple(self._actions.values()))
        else:
            sizes = [_choices(path, leaf).ravel() for path, leaf in self._actions.items()]
            self.action_space = spaces.MultiDiscrete(np.concatenate(sizes))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._flatten(observation), info

    def _step(self, action: Any) -> StepResult:
        observation, *rest = self.env.step(self._unflatten(np.asarray(action)))
        return self._flatten(observation), *rest  # type: ignore[return-value]

    def _flatten(self, observation: Tree) -> dict[str, np.ndarray]:
        values = dict(trees.leaves(observation))
        flat = {name: values[path] for name, path in self._pictures.items()}
        if self._others:
            parts = [_numbers(values[path], leaf) for path, leaf in self._others.items()]
            flat[_VECTOR] = np.concatenate(parts, dtype=np.float32)
        return flat

    def _unflatten(self, action: np.ndarray) -> Tree:
        if action.shape != self.action_space.shape or not (
            self._continuous or action in self.action_space
        ):
            raise ValueError(f"action {action} is outside the space {self.action_space}")
        edges = np.cumsum([np.prod(leaf.shape, dtype=int) for leaf in self._actions.values()])
        values = {}
        for (path, leaf), part in zip(
            self._actions.items(), np.split(action, edges[:-1]), strict=True
        ):
            if isinstance(leaf, spaces.Box) and not self._continuous:
                low, high = leaf.low.ravel().astype(float), leaf.high.ravel().astype(float)
                part = (low + high + _LEVELS[part] * (high - low)) / 2
            values[path] = (part.reshape(leaf.shape) + getattr(leaf, "start", 0)).astype(leaf.dtype)
        return trees.from_leaves(self.env.action_space, values)


def _numbers(value: Any, space: gym.Space) -> np.ndarray:
    flat = np.asarray(spaces.flatten(space, value), dtype=np.float32)
    is_count = isinstance(space, spaces.Box) and space.dtype.kind in "iu"
    return np.sign(flat) * np.log1p(np.abs(flat)) if is_count else flat


def _choices(path: trees.Path, space: Any) -> np.ndarray:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return np.broadcast_to(category_range(space)[1], space.shape or ())
    if isinstance(space, spaces.Box) and space.is_bounded():
        return np.full(space.shape, len(_LEVELS))
    raise ValueError(f"{trees.path_name('action', path)} cannot be cut into levels: {space}")
