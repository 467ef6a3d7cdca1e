"""The episodes that an online learner remembers."""

from __future__ import annotations

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym._util import trees
from rudder_gym.data.episodes import Episode
from rudder_gym.data.frames import Frames

MAX_STEPS = 200_000
"""The most steps that are kept, which bounds the time of a fit."""
MIN_EPISODES = 32
"""This many are kept however many steps they have: no model learns much from fewer."""
MAX_FITTED_STEPS = 1_000_000
"""Of more steps than this, a fit gets a sample of the episodes."""
MAX_BYTES = 512 * 2**20
"""The memory for stored episodes, running episodes and a fit's matrices together."""
_FIT_BYTES = 16
"""Bytes that a fit allocates per feature and step: four float32 matrices at its peak."""


class EpisodeBuffer:
    """Keeps up to `capacity` episodes and 200,000 steps, which with their fit take up to 512 MiB.

    To make room it drops the episode that is `least_needed`. While full-resolution frames take
    over half of the room, it drops only that episode's frames.

    Attributes:
        features: How many numbers a fit makes of each step.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.features, self._reserved = capacity, 0, 0
        self.episodes: list[Episode] = []
        self._returns: list[float] = []
        self._steps: list[int] = []
        self._bytes: list[int] = []
        self._frame_bytes: list[int] = []

    def add(self, episode: Episode) -> None:
        """Remember `episode`, and forget others if there is no room."""
        size = trees.nbytes((episode.observations, episode.actions, episode.rewards))
        if size + len(episode) * self.features * _FIT_BYTES > MAX_BYTES:
            warn_too_large()
            return
        self.episodes.append(episode)
        self._returns.append(episode.total_reward)
        self._steps.append(len(episode))
        self._bytes.append(size)
        self._frame_bytes.append(_frame_bytes(episode))
        self._make_room()

    def reserve(self, nbytes: int) -> None:
        """Leave this much of the room to the episodes that are still running."""
        self._reserved, has_grown = nbytes, nbytes > self._reserved
        if has_grown:
            self._make_room()

    def measure_frames(self) -> None:
        """Measure the frames' memory again, since a fit caches its event counts in them."""
        self._frame_bytes = list(map(_frame_bytes, self.episodes))
        self._make_room()

    def _make_room(self) -> None:
        while len(self.episodes) > self.capacity:
            self._forget_one()
        room = MAX_BYTES - self._reserved
        while self.episodes:
            steps, in_frames = sum(self._steps), sum(self._frame_bytes)
            in_fit = min(steps, MAX_FITTED_STEPS) * self.features * _FIT_BYTES
            needed = sum(self._bytes) + in_frames + in_fit
            if steps > MAX_STEPS and len(self.episodes) > MIN_EPISODES:
                self._forget_one()
            elif needed <= room:
                return
            elif in_frames > max(room, 0) / 2:
                whole = np.flatnonzero(self._frame_bytes)
                index = whole[least_needed([self._returns[each] for each in whole])]
                self.episodes[index] = self.episodes[index].with_frames({})
                self._frame_bytes[index] = 0
            else:
                self._forget_one()

    def _forget_one(self) -> None:
        index = least_needed(self._returns)
        for column in (self.episodes, self._returns, self._steps, self._bytes, self._frame_bytes):
            del column[index]


def warn_too_large() -> None:
    """Say that an episode is left out because it does not fit."""
    warnings.warn(
        f"an episode is too large to learn from within {MAX_BYTES >> 20} MiB; choose fewer "
        "entries with keys=[...], or shorten the episodes",
        stacklevel=3,
    )


def _frame_bytes(episode: Episode) -> int:
    return sum(frames.nbytes for frames in episode.frames.values())


def least_needed(returns: list[float]) -> int:
    """Which of `returns`, oldest first, to forget: the oldest, unless most of them are equal.

    Then it is the oldest of those. So an agent that has stopped failing does not forget its
    failures, and rare successes are not washed out.
    """
    median = sorted(returns)[len(returns) // 2]
    return returns.index(median) if 2 * returns.count(median) > len(returns) else 0


def episode_state(episode: Episode) -> dict[str, Any]:
    """An episode as plain values and arrays, with its leaves listed by path."""
    return {
        "observations": [[path, leaf] for path, leaf in trees.leaves(episode.observations)],
        "actions": [[path, leaf] for path, leaf in trees.leaves(episode.actions)],
        "rewards": episode.rewards,
        "truncated": episode.truncated,
        "frames": [[path, f.to_state()] for path, f in episode.frames.items() if f.is_packed],
    }


def episode_from_state(
    state: dict[str, Any], observation_space: gym.Space, action_space: gym.Space
) -> Episode:
    """The inverse of `episode_state`, for an environment with these spaces."""
    observations, actions = (
        trees.from_leaves(space, {tuple(path): leaf for path, leaf in state[name]})
        for name, space in (("observations", observation_space), ("actions", action_space))
    )
    episode = Episode(
        observations, actions, state["rewards"], truncated=state["truncated"], allow_nan=True
    )
    frames = state["frames"]
    episode.frames = {tuple(path): Frames.from_state(f, len(episode) + 1) for path, f in frames}
    return episode
