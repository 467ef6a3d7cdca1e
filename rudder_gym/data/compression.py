"""Keeps no more of observations than a model needs: an episode of MineRL 1.0 has 12 GB of them."""

from __future__ import annotations

import copy
import math
from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Batch, Path, Tree
from rudder_gym.data import pictures
from rudder_gym.data.episodes import ARRAY_SPACES, Episode, Episodes
from rudder_gym.encoding.event_counts import EventCounts
from rudder_gym.encoding.palette import Palette, PixelStatistics

_BLANK = np.zeros((pictures.POOLED_SIDE,) * 2, np.uint8)
_BLANK_SPACE = spaces.Box(0, 0, _BLANK.shape, np.uint8)
_PALETTE_EPISODES = 512
"""The palette is estimated from the pixel statistics of this many latest episodes."""
_BATCH_NUMBERS = 2**16
"""Below this many pixel values in all, numpy's call overhead outweighs the work."""


class Compressor:
    """Pools the pictures that are encoded, blanks the others, and keeps `frames` beside them.

    It also blanks unread entries that are not arrays, which no file could hold.

    Args:
        space: That of the env's observations.
        entries: The entries that a model encodes. None keeps everything as it is.
        frames: The pictures that a model reads at full resolution.

    Attributes:
        given_space: The space of the env's observations.
        space: That of the remembered ones.
        packed: The pictures that are whole only in an episode's `frames`.
        steps_at_once: How many observations to shrink in one batch.
    """

    def __init__(
        self, space: gym.Space, entries: frozenset[Path] | None, frames: frozenset[Path]
    ) -> None:
        self.given_space = self.space = space
        self._entries, self._frames = entries, frames
        leaves = dict(trees.leaves(space))
        shrinkable = {} if entries is None else leaves
        self._pictures = [path for path, leaf in shrinkable.items() if pictures.is_picture(leaf)]
        self._not_arrays = [
            p for p, leaf in shrinkable.items() if not isinstance(leaf, ARRAY_SPACES)
        ]
        self._arrays = [path for path in leaves if path not in self._not_arrays]
        self.packed = [path for path in self._pictures if path in frames]
        self._statistics: dict[Path, deque[PixelStatistics]] = {
            p: deque(maxlen=_PALETTE_EPISODES) for p in frames
        }
        numbers = sum(math.prod(leaves[path].shape) for path in self._pictures)
        self.steps_at_once = _BATCH_NUMBERS // max(numbers, 1)
        for path in self._pictures:
            is_pooled = path in (entries or ())
            leaves[path] = _pooled_space(leaves[path]) if is_pooled else _BLANK_SPACE
        leaves.update(dict.fromkeys(self._not_arrays, spaces.Text(1, min_length=0)))
        if self._pictures or self._not_arrays:
            self.space = trees.as_space(trees.from_leaves(space, leaves))

    def of_steps(self, observations: Batch) -> Tree:
        """Single observations in the remembered space, stacked into new arrays."""
        if self.space is not self.given_space:
            leaves = {p: trees.batch_leaf(observations, p, "observation") for p in self._arrays}
            return self._from_leaves(leaves, len(observations))
        return trees.stack(observations, self.space)

    def of_recorded(self, episodes: Episodes) -> Episodes:
        """`episodes` in the remembered space, so that many fits can share the work on pictures."""
        if not (self._pictures or self._frames):
            return episodes
        shrunk = episodes.replaced(map(self._of_episode, episodes))
        shrunk.observation_space = self.space
        return shrunk

    def prepared(self, episode: Episode) -> Episode:
        """A remembered `episode` with its events counted now, to keep the next refit short.

        A small one is left to the refit, since most of those are forgotten before it.
        """
        for path, statistics in self._statistics.items():
            if path not in self.packed:
                episode.frames[path] = episode.frames_at(path)
            frames = episode.frames.get(path)
            if frames and len(frames) * math.prod(frames.shape) >= _BATCH_NUMBERS:
                statistics.append(PixelStatistics.of(frames))
                EventCounts.of(frames, Palette.of(statistics))
        return episode

    def of_demonstration(self, episode: Episode) -> Episode:
        """`episode` as if the env had given it. It may lack entries that are not encoded."""
        found = dict(trees.leaves(episode.observations))
        leaves, shown = dict(trees.leaves(self.space)), []
        for path, space in leaves.items():
            if path in found or self._entries is None or path in self._entries:
                leaves[path] = trees.stacked_leaf(episode.observations, path, "observation")
                shown.append(path)
            else:
                shape = (len(episode) + 1, *(space.shape or ()))
                leaves[path] = np.broadcast_to(space.dtype.type(getattr(space, "start", 0)), shape)
        changed = self._with_leaves(episode, leaves)
        changed.frames = {p: episode.frames_at(p).packed() for p in self.packed if p in shown}
        return self.prepared(changed)

    def _of_episode(self, episode: Episode) -> Episode:
        frames = {path: episode.frames_at(path) for path in self._frames}
        if self._pictures:
            seen = episode.observations
            leaves = {path: trees.stacked_leaf(seen, path, "observation") for path in self._arrays}
            episode = self._with_leaves(episode, leaves)
        return episode.with_frames(frames)

    def _with_leaves(self, episode: Episode, leaves: dict[Path, np.ndarray]) -> Episode:
        changed = copy.copy(episode)
        changed.observations = self._from_leaves(leaves, len(episode) + 1)
        return changed

    def _from_leaves(self, leaves: dict[Path, np.ndarray], count: int) -> Tree:
        leaves = leaves | dict.fromkeys(self._not_arrays, np.full(count, ""))
        leaves.update({path: self._shrunk(path, leaves[path]) for path in self._pictures})
        return trees.from_leaves(self.space, leaves)

    def _shrunk(self, path: Path, stacked: np.ndarray) -> np.ndarray:
        if path in (self._entries or ()):
            return pictures.pool(stacked)
        return np.broadcast_to(_BLANK, (len(stacked), *_BLANK.shape))


def _pooled_space(box: spaces.Box) -> spaces.Box:
    """Its bounds are finite, so that it is still recognised as a picture once it is small."""
    shape = pictures.pooled_shape(box.shape)
    low, high = (np.full(shape, np.nan_to_num(bound)) for bound in (box.low.min(), box.high.max()))
    return spaces.Box(low, high, dtype=low.dtype.type)
