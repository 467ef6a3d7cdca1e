"""Records the running episodes of many envs, in arrays and within the learner's memory limit."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym
import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.trees import Batch, Path, Tree
from rudder_gym.data import buffer, pictures
from rudder_gym.data.compression import Compressor
from rudder_gym.data.episodes import Episode
from rudder_gym.data.frames import Frames, pack
from rudder_gym.data.steps import Rows, Steps

MAX_FRAME_BYTES = 64 * 2**20
"""An episode whose compressed pictures pass this size is remembered without them."""
_BLOCK_STEPS = 256
_BLOCK_NUMBERS = 2**22
"""All envs' latest steps share a block of up to `_BLOCK_STEPS` steps and this many numbers."""
_ARRAY_OVERHEAD = 128
"""Bytes that a numpy array takes besides its data."""


class Recording:
    """One running episode, in chunks of the form in which `compressor` keeps it."""

    def __init__(self, compressor: Compressor, action_space: gym.Space) -> None:
        self._compressor, self._action_space = compressor, action_space
        self._observations: list[Tree] = []
        self._actions: list[Tree] = []
        self._rewards: list[np.ndarray] = []
        self._packed: dict[Path, list[bytes]] = {path: [] for path in compressor.packed}
        self._first: dict[Path, np.ndarray] = {}  # the first picture at each path
        self._steps = self._array_bytes = self._frame_bytes = 0

    def __len__(self) -> int:
        return self._steps

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self._array_bytes + self._frame_bytes

    def extend(self, observations: Batch, actions: Batch, rewards: np.ndarray) -> None:
        """Record a copy of some steps."""
        self._observe(observations)
        with _stacking("actions"):
            self._actions.append(trees.stack(actions, self._action_space))
        self._rewards.append(np.array(rewards, np.float64))
        self._steps += len(rewards)
        chunk = self._observations[-1], self._actions[-1], self._rewards[-1]
        self._array_bytes += sum(a.nbytes + _ARRAY_OVERHEAD for _, a in trees.leaves(chunk))

    def finish(self, observation: Tree, truncated: bool) -> Episode:
        """The episode that ended with `observation`."""
        self._observe([observation])
        with _stacking("observations"):
            observations = trees.concatenate(self._observations)
        with _stacking("actions"):
            actions = trees.concatenate(self._actions)
        rewards = np.concatenate(self._rewards)
        episode = Episode(observations, actions, rewards, truncated=truncated, allow_nan=True)
        for path, packed in self._packed.items():
            first = pictures.as_planes(self._first[path][None])[0]
            episode.frames[path] = Frames(packed, first.shape, first.dtype)
        return self._compressor.prepared(episode)

    def _observe(self, observations: Batch) -> None:
        for path, packed in self._packed.items():
            seen = [np.asarray(trees.leaf(each, path, "observation")) for each in observations]
            if path not in self._first:
                self._first[path] = seen[0].copy()
            for step, picture in enumerate(seen, self._steps):
                if picture.shape != self._first[path].shape:
                    name = trees.path_name("observation", path)
                    raise ValueError(f"{name} has another shape, {picture.shape}, at step {step}")
            packed += map(pack, pictures.as_planes(np.array(seen, self._first[path].dtype)))
            self._frame_bytes += sum(map(len, packed[-len(seen) :]))
        if self._frame_bytes > MAX_FRAME_BYTES:
            self._packed, self._frame_bytes = {}, 0
        with _stacking("observations"):
            self._observations.append(self._compressor.of_steps(observations))


@contextmanager
def _stacking(root: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{root} differ in shape or keys from step to step: {error}") from None


class Recorder:
    """Records the episodes of `count` envs, with the predictions that were made in them.

    A step of all envs is one row of a block of arrays. A full block is cut into a chunk for each
    env. If the chunks take over half of the learner's memory, the last envs' episodes are given
    up, so that the learner gets a sample that does not depend on how they end.

    Attributes:
        nbytes: The memory that the chunks take.
    """

    def __init__(self, count: int, compressor: Compressor, action_space: gym.Space) -> None:
        self._count, self._compressor, self._action_space = count, compressor, action_space
        leaves = trees.leaves((compressor.given_space, action_space))
        numbers = sum(math.prod(leaf.shape or ()) + _ARRAY_OVERHEAD // 8 for _, leaf in leaves)
        steps = min(_BLOCK_STEPS, compressor.steps_at_once, _BLOCK_NUMBERS // (count * numbers))
        self._block_steps, self._filled = max(1, steps), 0
        self._block: list[np.ndarray] = []  # observations, actions, rewards and predictions
        self._layout: list[object] = []
        self._running: dict[int, _Running] = {}
        self.nbytes = 0

    def __contains__(self, env_index: int) -> bool:
        return env_index in self._running

    def start(self, env_index: int) -> None:
        """Record a new episode in this env, from the next step on."""
        self.drop(env_index)
        recording = Recording(self._compressor, self._action_space)
        self._running[env_index] = _Running(recording, self._filled)

    def drop(self, env_index: int) -> None:
        """Forget the episode of this env, if one is being recorded."""
        if running := self._running.pop(env_index, None):
            self.nbytes -= running.nbytes

    def add(self, envs: Rows, steps: Steps, predictions: np.ndarray) -> None:
        """Record one step of `envs`."""
        if not self._running:
            return
        batches = steps.observations, steps.actions, steps.rewards, predictions
        columns = [b if isinstance(b, np.ndarray) else np.fromiter(b, object) for b in batches]
        layout: list[object] = [(column.dtype, column.shape[1:]) for column in columns[:2]]
        if self._filled == self._block_steps or layout != self._layout:
            self._empty_block()
        if layout != self._layout:
            shape = self._block_steps, self._count
            self._block = [np.empty((*shape, *c.shape[1:]), c.dtype) for c in columns]
            self._layout = layout
        for stored, column in zip(self._block, columns, strict=True):
            stored[self._filled, envs] = column
        self._filled += 1

    def finish(
        self, env_index: int, observation: Tree, truncated: bool
    ) -> tuple[Episode, np.ndarray] | None:
        """The episode that ended with `observation`, and its predictions (T,), if it was kept."""
        self._move_chunk(env_index)
        if (running := self._running.get(env_index)) is None:
            return None
        self.drop(env_index)
        if running.error:
            raise running.error
        return running.recording.finish(observation, truncated), np.concatenate(running.predictions)

    def _empty_block(self) -> None:
        for env_index in list(self._running):
            self._move_chunk(env_index)
        for running in self._running.values():
            running.start = 0
        self._filled = 0
        last_first = sorted(self._running, reverse=True)
        for env_index in last_first[:-1]:
            if self.nbytes <= buffer.MAX_BYTES / 2:
                break
            self.drop(env_index)

    def _move_chunk(self, env_index: int) -> None:
        running = self._running.get(env_index)
        if running is None or running.error or running.start == self._filled:
            return
        columns = (column[running.start : self._filled, env_index] for column in self._block)
        *steps, predictions = (c.tolist() if c.dtype == object else c for c in columns)
        self.nbytes -= running.nbytes
        try:
            running.recording.extend(*steps)
        except ValueError as error:  # it is reported at the episode's end, and spoils no other
            running.error = error
        running.predictions.append(predictions.copy())
        running.start = self._filled
        self.nbytes += running.nbytes
        if len(running.recording) > buffer.MAX_STEPS:
            self.drop(env_index)
            message = f"an episode past {buffer.MAX_STEPS:,} steps is not learned from"
            warnings.warn(message, stacklevel=2)
        elif running.nbytes > buffer.MAX_BYTES:
            self.drop(env_index)
            buffer.warn_too_large()


class _Running:
    """An episode's `recording` and `predictions`, which go on in row `start` of the block."""

    def __init__(self, recording: Recording, start: int) -> None:
        self.recording, self.start = recording, start
        self.predictions: list[np.ndarray] = []
        self.error: ValueError | None = None

    @property
    def nbytes(self) -> int:
        return self.recording.nbytes + 8 * len(self.recording)
