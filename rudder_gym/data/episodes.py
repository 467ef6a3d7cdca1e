"""Recorded episodes, checked against their spaces."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, overload

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from rudder_gym._util import trees
from rudder_gym._util.trees import Tree
from rudder_gym.data.frames import Frames

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_NOT_FINITE = "which is not finite"


class BadValue(ValueError):
    """An unusable value. Its arguments are the entry's name, the step, the value and why."""

    def __str__(self) -> str:
        return "{} at step {} holds {}, {}".format(*self.args)


class Episode:
    """One finished episode of T steps; `len(episode)` is T.

    Observations and actions are given as a list with one value per step, or as Minari holds them:
    an array whose first axis is the step, or a dict or tuple of such arrays. They are kept in the
    second form.

    Args:
        observations: T+1 observations, from `reset` to the last `step`.
        actions: T actions.
        rewards: T rewards, in the environment's units.
        truncated: Whether a time limit, and not the task, ended the episode.
        extras: Anything to keep beside the episode, such as milestone rewards. No model reads it.
        allow_nan: Accept NaN in observations. A model then refuses only the entries that it reads,
            as it does for infinite values.

    Attributes:
        frames: By path, the whole pictures of entries that `observations` may hold only pooled.
    """

    def __init__(
        self,
        observations: Tree,
        actions: Tree,
        rewards: ArrayLike,
        *,
        truncated: bool = False,
        extras: Mapping[str, Any] | None = None,
        allow_nan: bool = False,
    ) -> None:
        self.rewards = np.array(rewards, dtype=np.float64)
        if self.rewards.ndim != 1 or not self.rewards.size:
            raise ValueError(
                f"rewards must be one number a step, for at least one step; "
                f"got shape {self.rewards.shape}"
            )
        require_finite(self.rewards, "rewards")
        self.observations = _stacked(observations, "observations", len(self) + 1, "T+1")
        self.actions = _stacked(actions, "actions", len(self), "T")
        self.truncated = bool(truncated)
        self.extras = dict(extras or {})
        self.frames: dict[trees.Path, Frames] = {}
        for path, values in trees.leaves(self.actions):
            require_finite(values, trees.path_name("actions", path))
        for path, values in trees.leaves(self.observations):
            if values.dtype.kind == "f" and not allow_nan:
                _reject(
                    np.isnan(values), values, trees.path_name("observations", path), _NOT_FINITE
                )

    @classmethod
    def played(
        cls,
        observations: list[Tree],
        actions: list[Tree],
        rewards: list[float],
        truncated: bool,
        observation_space: gym.Space,
        action_space: gym.Space,
    ) -> Episode:
        """An episode as an env gave it, with whatever it put in entries that no model may read."""
        seen = _stacked(observations, "observations", len(rewards) + 1, "T+1", observation_space)
        chosen = _stacked(actions, "actions", len(rewards), "T", action_space)
        return cls(seen, chosen, rewards, truncated=truncated, allow_nan=True)

    @classmethod
    def unchecked(
        cls, observations: Tree, actions: Tree, rewards: np.ndarray, truncated: bool, extras: dict
    ) -> Episode:
        """An episode of stacked arrays that were checked as part of a larger whole."""
        episode = cls.__new__(cls)
        episode.observations, episode.actions, episode.rewards = observations, actions, rewards
        episode.truncated, episode.extras, episode.frames = truncated, extras, {}
        return episode

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Episode({len(self)} steps, return {self.total_reward:g})"

    @property
    def total_reward(self) -> float:
        """The undiscounted return."""
        return float(self.rewards.sum())

    def with_rewards(self, rewards: np.ndarray) -> Episode:
        """The same steps with other `rewards`, (T,). The observations are shared, not copied."""
        changed = copy.copy(self)
        changed.rewards = rewards
        return changed

    def frames_at(self, path: trees.Path) -> Frames:
        """The frames of the picture at `path`, or else its observations as frames."""
        if path in self.frames:
            return self.frames[path]
        return Frames.of(trees.stacked_leaf(self.observations, path, "observation"))

    def with_frames(self, frames: dict[trees.Path, Frames]) -> Episode:
        """The same steps with other `frames`."""
        changed = copy.copy(self)
        changed.frames = frames
        return changed

    def between(self, start: int, stop: int) -> Episode:
        """The steps from `start` up to `stop`, as an episode of their own."""
        if not 0 <= start < stop <= len(self):
            raise ValueError(f"an episode of {len(self)} steps has no steps {start} to {stop}")
        segment = Episode.unchecked(
            trees.at(self.observations, slice(start, stop + 1)),
            trees.at(self.actions, slice(start, stop)),
            self.rewards[start:stop].copy(),
            self.truncated or stop < len(self),
            {},
        )
        segment.frames = {path: each.between(start, stop) for path, each in self.frames.items()}
        return segment

    def steps(self) -> Iterator[tuple[Tree, Tree, float, Tree]]:
        """Yield (observation, action, reward, next_observation) for each step."""
        for t, reward in enumerate(self.rewards.tolist()):
            observation, following = (trees.at(self.observations, i) for i in (t, t + 1))
            yield observation, trees.at(self.actions, t), reward, following


class Episodes(Sequence[Episode]):
    """One or more episodes, checked against their spaces. Slices and sums are `Episodes` too.

    Args:
        episodes: N episodes, of any lengths.
        observation_space: The space of one observation.
        action_space: The space of one action.
        curated: Whether someone may have picked them as examples, so that a model may imitate
            them if all are successes. False for an agent's own, unselected play.
    """

    def __init__(
        self,
        episodes: Iterable[Episode],
        observation_space: gym.Space,
        action_space: gym.Space,
        *,
        curated: bool = True,
    ) -> None:
        self.curated = curated
        self._episodes = _at_least_one(list(episodes))
        self.observation_space = observation_space
        self.action_space = action_space
        for index, episode in enumerate(self._episodes):
            if not isinstance(episode, Episode):
                raise TypeError(f"episode {index} is a {type(episode).__name__}, not an Episode")
            try:
                check_episode(episode, observation_space, action_space)
            except ValueError as error:
                raise ValueError(f"episode {index}: {error}") from None

    def __len__(self) -> int:
        return len(self._episodes)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> Episodes: ...
    def __getitem__(self, index: int | slice) -> Episode | Episodes:
        if not isinstance(index, slice):
            return self._episodes[index]
        return self.replaced(self._episodes[index])

    def __add__(self, other: Episodes) -> Episodes:
        if not isinstance(other, Episodes):
            return NotImplemented
        for name in ("observation_space", "action_space"):
            ours, theirs = (
                [(path, leaf, getattr(leaf, "names", None)) for path, leaf in trees.leaves(space)]
                for space in (getattr(self, name), getattr(other, name))
            )
            if ours != theirs:
                raise ValueError(
                    f"episodes can be added only if they have the same {name}, and the same names "
                    f"for categories; got {getattr(self, name)} and {getattr(other, name)}"
                )
        return self.replaced([*self, *other])

    def subset(self, wanted: np.ndarray) -> Episodes:
        """The episodes at which the booleans `wanted`, (N,), are true."""
        return self.replaced(compress(self._episodes, wanted))

    def replaced(self, episodes: Iterable[Episode]) -> Episodes:
        """`episodes` with these spaces, unchecked: they must be made from these episodes."""
        other = copy.copy(self)
        other._episodes = _at_least_one(list(episodes))
        return other

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, mean return {self.returns.mean():g})"

    @property
    def returns(self) -> np.ndarray:
        """Each episode's undiscounted return, shape (N,)."""
        return np.array([episode.total_reward for episode in self._episodes])


def all_equal(returns: np.ndarray) -> bool:
    """Whether `returns` differ by no more than the rounding of a long sum."""
    return bool(np.ptp(returns) <= 1e-12 * np.abs(returns).max())


def require_finite(values: np.ndarray, name: str) -> None:
    """Raise a ValueError that names the first step at which `values` is NaN or infinite."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        _reject(~np.isfinite(values), values, name, _NOT_FINITE)


def check_episode(episode: Episode, observation_space: gym.Space, action_space: gym.Space) -> None:
    """Raise a ValueError that names the entry and step at which `episode` leaves its spaces.

    Values may pass a Box's bounds: many envs declare observations loosely, and clip actions.
    """
    require_finite(episode.rewards, "rewards")
    for root, tree, space in (
        ("observations", episode.observations, observation_space),
        ("actions", episode.actions, action_space),
    ):
        for path, leaf_space in trees.leaves(space):
            if isinstance(leaf_space, ARRAY_SPACES):
                values, name = trees.stacked_leaf(tree, path, root), trees.path_name(root, path)
                _check_leaf(values, leaf_space, name)


def _check_leaf(values: np.ndarray, space: Any, name: str) -> None:
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numbers, got {values[0]!r}")
    if values[0].squeeze().shape != tuple(n for n in space.shape if n != 1):
        raise ValueError(f"{name} has shape {values.shape[1:]} a step, but its space is {space}")
    if not isinstance(space, spaces.Box):
        values, (start, size) = values.reshape(len(values), *space.shape), category_range(space)
        outside = (values < start) | (values >= start + size)
        if values.dtype.kind == "f":
            outside |= values != np.floor(values)
        if outside.any():
            _reject(outside, values, name, f"outside the space {space}")


def category_range(space: Any) -> tuple[Any, Any]:
    """The first value and the number of values of each position of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        return 0, 2
    return space.start, space.n if isinstance(space, spaces.Discrete) else space.nvec


def _reject(bad: np.ndarray, values: np.ndarray, name: str, why: str) -> None:
    if bad.any():
        where = tuple(np.argwhere(bad)[0])
        raise BadValue(name, where[0], values[where], why)


def _stacked(
    given: Tree, root: str, length: int, formula: str, space: gym.Space | None = None
) -> Tree:
    try:
        tree = trees.stack(given, space) if isinstance(given, list) else given
        tree = trees.map_leaves(np.asarray, tree)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{root} differ in shape or keys from step to step: {error}") from None
    for path, values in trees.leaves(tree):
        name, found = trees.path_name(root, path), len(values) if values.ndim else 0
        if found != length:
            message = f"{name} has {found} entries, but T rewards need {formula} = {length} {root}"
            if isinstance(given, tuple):
                message += "; a tuple stands for a Tuple space, so pass steps as a list"
            raise ValueError(message)
    return tree


def _at_least_one(episodes: list[Episode]) -> list[Episode]:
    if not episodes:
        raise ValueError("no episodes: at least one is needed")
    return episodes
