"""How a table was read. Its episodes carry that, and a model that is fitted on them keeps it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Path
from rudder_gym.data.categories import Enum
from rudder_gym.data.episodes import Episode

MISSING = " is missing"
"""The suffix of the feature that flags a column's missing numbers."""


class Field(NamedTuple):
    """One entry of the observation or the action.

    Attributes:
        path: Its place, from "observation" or "action".
        name: Its column, or what the columns `name[0]`, `name[1]`, ... have in common.
        shape: Of its value on one step.
        sizes: For each element, how many categories it has. Empty for numbers.
        labels: The categories' names, if they are text.
        fills: For each element, what stands for a missing number that follows no other.
    """

    path: Path
    name: str
    shape: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    fills: tuple[float, ...] = ()

    @property
    def space(self) -> gym.Space:
        """The space of its values."""
        if self.labels:
            return Enum(self.labels)
        if not self.sizes:
            return spaces.Box(-np.inf, np.inf, self.shape, np.float64)
        sizes = np.reshape(self.sizes, self.shape)
        return spaces.MultiDiscrete(sizes) if self.shape else spaces.Discrete(int(sizes))


@dataclass(frozen=True)
class Schema:
    """A table's fields, and the roles of its columns.

    Attributes:
        fields: Those of the observation, and then those of the action.
        options: The options of `datasets.load` that read another table in the same way.
        has_final_rows: Whether a last row without an action is the final observation.
        leaks: The columns that give the outcome away.
    """

    fields: tuple[Field, ...]
    options: dict[str, Any] = field(default_factory=dict, compare=False)
    has_final_rows: bool = field(default=False, compare=False)
    leaks: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of_spaces(cls, observation_space: gym.Space, action_space: gym.Space) -> Schema:
        """The schema of the table that `datasets.save` writes for these spaces."""
        leaves = trees.leaves({"observation": observation_space, "action": action_space})
        return cls(
            tuple(
                Field(path, column_name(path), leaf.shape or (), labels=getattr(leaf, "names", ()))
                for path, leaf in leaves
            )
        )

    def to_state(self) -> dict[str, Any]:
        """Plain values."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        """The inverse of `to_state`."""
        fields = (Field(tuple(p), name, *map(tuple, rest)) for p, name, *rest in state["fields"])
        return cls(tuple(fields), state["options"], state["has_final_rows"], tuple(state["leaks"]))


def schema_of(episode: Episode) -> Schema | None:
    """The schema of the table that `episode` was read from, if it was."""
    return episode.extras.get("schema")


def spaces_of(fields: tuple[Field, ...]) -> tuple[gym.Space, gym.Space]:
    """The observation space and the action space."""
    tree = trees.from_paths({each.path: each.space for each in fields})
    return trees.as_space(tree.get("observation", {})), trees.as_space(tree.get("action", {}))


def column_name(path: Path) -> str:
    """The name of the entry at `path`, without its root unless that is all of it."""
    root, *keys = map(str, path)
    return ".".join(keys).removeprefix(f"{root}.") or root


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """The column of each element of an entry."""
    return [f"{name}{list(index)}" if index else name for index in np.ndindex(shape)]


def filled(values: np.ndarray, starts: np.ndarray | int, default: float) -> np.ndarray:
    """`values` with each NaN replaced by the latest number since `starts`, or else `default`."""
    latest = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(values))))
    return np.where(latest >= starts, values[latest], default)
