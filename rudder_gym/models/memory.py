"""Keeps no more of observations than a model needs: an episode of MineRL 1.0 has 12 GB of them."""

from __future__ import annotations

import copy
import math
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym import pictures, trees
from rudder_gym.episodes import ARRAY_SPACES, Episode, Episodes
from rudder_gym.frames import Frames, pack
from rudder_gym.models.base import Needs
from rudder_gym.models.picture.census import Census
from rudder_gym.models.picture.palette import Palette, Survey
from rudder_gym.trees import Path, Tree

MAX_FRAME_BYTES = 64 * 2**20
"""An episode whose compressed pictures pass this size is remembered without them."""
_BLANK = np.zeros((pictures.POOLED_SIDE,) * 2, np.uint8)
_BLANK_SPACE = spaces.Box(0, 0, _BLANK.shape, np.uint8)
_SURVEYS = 512
_FEW_NUMBERS = 2**16
"""On pictures with fewer numbers than this in all, the calls take longer than the work."""


class Memory:
    """Pools the pictures that are encoded, blanks the others, and keeps `frames` beside them.

    It also blanks unread entries that are not arrays, which no file could hold.

    Attributes:
        given_space: The space of the env's observations.
        space: That of the remembered ones.
        packed: The pictures that are whole only in an episode's `frames`.
        steps_at_once: How many observations are worth shrinking together.
    """

    def __init__(self, space: gym.Space, needs: Needs) -> None:
        self.given_space = self.space = space
        self._needs, leaves = needs, dict(trees.leaves(space))
        shrinkable = {} if needs.encoded is None else leaves
        self._pictures = [path for path, leaf in shrinkable.items() if pictures.is_picture(leaf)]
        self._not_arrays = [
            p for p, leaf in shrinkable.items() if not isinstance(leaf, ARRAY_SPACES)
        ]
        self.packed = [path for path in self._pictures if path in needs.frames]
        self._surveys: dict[Path, deque[Survey]] = {p: deque(maxlen=_SURVEYS) for p in needs.frames}
        numbers = sum(math.prod(leaves[path].shape) for path in self._pictures)
        self.steps_at_once = _FEW_NUMBERS // max(numbers, 1)
        for path in self._pictures:
            is_pooled = path in (needs.encoded or ())
            leaves[path] = _pooled_space(leaves[path]) if is_pooled else _BLANK_SPACE
        leaves.update(dict.fromkeys(self._not_arrays, spaces.Text(1, min_length=0)))
        if self._pictures or self._not_arrays:
            self.space = trees.as_space(trees.from_leaves(space, leaves))

    def of_steps(self, observations: list[Tree]) -> list[Tree]:
        """Single observations in the remembered space."""
        if self.space is self.given_space:
            return observations
        if self._pictures == [()]:
            return list(self._shrunk((), np.array(observations)))
        columns: dict[Path, Any] = {
            path: [trees.leaf(observation, path, "observation") for observation in observations]
            for path, _ in trees.leaves(self.space)
        }
        columns.update(dict.fromkeys(self._not_arrays, [""] * len(observations)))
        columns.update({p: self._shrunk(p, np.array(columns[p])) for p in self._pictures})
        rows = zip(*columns.values(), strict=True)
        return [trees.from_leaves(self.space, dict(zip(columns, r, strict=True))) for r in rows]

    def of_recorded(self, episodes: Episodes) -> Episodes:
        """`episodes` in the remembered space, so that many fits can share the work on pictures."""
        if not (self._pictures or self._needs.frames):
            return episodes
        shrunk = episodes.replaced(map(self._of_episode, episodes))
        shrunk.observation_space = self.space
        return shrunk

    def prepared(self, episode: Episode) -> Episode:
        """A remembered `episode` with its events counted, which would make a refit long.

        A small one is left to the refit, since most of those are forgotten before it.
        """
        for path, surveys in self._surveys.items():
            if path not in self.packed:
                episode.frames[path] = episode.frames_at(path)
            frames = episode.frames.get(path)
            if frames and len(frames) * math.prod(frames.shape) >= _FEW_NUMBERS:
                surveys.append(Survey.of(frames))
                Census.of(frames, Palette.of(surveys))
        return episode

    def of_demonstration(self, episode: Episode) -> Episode:
        """`episode` as if the env had given it. It may lack entries that are not encoded."""
        found = dict(trees.leaves(episode.observations))
        leaves, shown = dict(trees.leaves(self.space)), []
        for path, space in leaves.items():
            if path in found or self._needs.encoded is None or path in self._needs.encoded:
                leaves[path] = trees.stacked_leaf(episode.observations, path, "observation")
                shown.append(path)
            else:
                shape = (len(episode) + 1, *(space.shape or ()))
                leaves[path] = np.broadcast_to(space.dtype.type(getattr(space, "start", 0)), shape)
        changed = self._with_leaves(episode, leaves)
        changed.frames = {p: episode.frames_at(p).packed() for p in self.packed if p in shown}
        return self.prepared(changed)

    def _of_episode(self, episode: Episode) -> Episode:
        frames = {path: episode.frames_at(path) for path in self._needs.frames}
        if self._pictures:
            leaves = {
                path: trees.stacked_leaf(episode.observations, path, "observation")
                for path, _ in trees.leaves(self.space)
                if path not in self._not_arrays
            }
            episode = self._with_leaves(episode, leaves)
        return episode.with_frames(frames)

    def _with_leaves(self, episode: Episode, leaves: dict[Path, np.ndarray]) -> Episode:
        leaves = leaves | dict.fromkeys(self._not_arrays, np.full(len(episode) + 1, ""))
        leaves.update({path: self._shrunk(path, leaves[path]) for path in self._pictures})
        changed = copy.copy(episode)
        changed.observations = trees.from_leaves(self.space, leaves)
        return changed

    def _shrunk(self, path: Path, stacked: np.ndarray) -> np.ndarray:
        if path in (self._needs.encoded or ()):
            return pictures.pool(stacked)
        return np.broadcast_to(_BLANK, (len(stacked), *_BLANK.shape))


def _pooled_space(box: spaces.Box) -> spaces.Box:
    """Its bounds are finite, so that it is still known for a picture once it is small."""
    shape = pictures.pooled_shape(box.shape)
    low, high = (np.full(shape, np.nan_to_num(bound)) for bound in (box.low.min(), box.high.max()))
    return spaces.Box(low, high, dtype=low.dtype.type)


class Recording:
    """An episode under way, as `memory` keeps it."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._observations: list[Tree] = []
        self._whole: list[Tree] = []  # the latest observations, which are yet to be shrunk
        self._actions: list[Tree] = []
        self._rewards: list[float] = []
        self._packed: dict[Path, list[bytes]] = {path: [] for path in memory.packed}
        self._first: dict[Path, np.ndarray] = {}
        self._shapes: dict[Path, tuple[int, ...]] = {}
        self._bytes = 0

    def add(self, observation: Tree, action: Tree, reward: float) -> None:
        """Record a step."""
        self._whole.append(observation)
        self._actions.append(action)
        self._rewards.append(reward)
        if len(self._whole) >= self._memory.steps_at_once:
            self._shrink()

    def finish(self, observation: Tree, truncated: bool, action_space: gym.Space) -> Episode:
        """The episode that ended with `observation`."""
        self._whole.append(observation)
        self._shrink()
        steps, memory = (self._observations, self._actions, self._rewards), self._memory
        episode = Episode.played(*steps, truncated, memory.space, action_space)
        for path, packed in self._packed.items():
            first = self._first[path]
            episode.frames[path] = Frames(packed, first.shape, first.dtype)
        return memory.prepared(episode)

    def _shrink(self) -> None:
        for path, packed in self._packed.items():
            seen = [np.asarray(trees.leaf(each, path, "observation")) for each in self._whole]
            shape = self._shapes.setdefault(path, seen[0].shape)
            for step, picture in enumerate(seen, len(self._observations)):
                if picture.shape != shape:
                    name = trees.path_name("observation", path)
                    raise ValueError(f"{name} has another shape, {picture.shape}, at step {step}")
            planes = pictures.as_planes(np.array(seen))
            first = self._first.setdefault(path, planes[0])
            packed += map(pack, planes.astype(first.dtype, copy=False))
            self._bytes += sum(map(len, packed[-len(seen) :]))
        self._observations += self._memory.of_steps(self._whole)
        self._whole = []
        if self._bytes > MAX_FRAME_BYTES:
            self._packed = {}
