"""Rebuilds the episodes that a replay buffer held before a wrapper began to relabel it."""

import warnings
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util import trees
from rudder_gym._util.trees import Path, Tree
from rudder_gym.data.episodes import Episode
from rudder_gym.data.recorder import Recording
from rudder_gym.shaping.redistribution import Redistribution
from rudder_gym.wrappers.agent.replay_rows import ReplayRows, Span


class EarlierEpisode(NamedTuple):
    """An episode at `span`. If it `may_be_redistributed`, its rewards may not be the env's."""

    span: Span
    episode: Episode
    may_be_redistributed: bool


def earlier_episodes(rows: ReplayRows, shaper: Redistribution, envs: range) -> list[EarlierEpisode]:
    """The whole episodes of `envs` in `rows`, oldest first, in the form that `shaper` keeps."""
    spans, space = rows.episodes(envs), shaper.observation_space
    transposed = _transposed_pictures(space, rows.buffer.observation_space)
    if transposed is None or rows.buffer.action_space != shaper.learner.spaces[1]:
        if spans:
            warnings.warn(
                "the steps that the replay buffer holds already are not relabelled, because a "
                "wrapper outside the redistribution changes observations or actions",
                stacklevel=2,
            )
        return []
    found = []
    for span in spans:
        (observations, actions), rewards = rows.steps(span), rows.own_rewards(span)
        if transposed:
            observations = [_channels_last(each, space, transposed) for each in observations]
        recording = Recording(shaper.learner.compressor, rows.buffer.action_space)
        recording.extend(observations[:-1], actions, rewards)
        episode = recording.finish(observations[-1], rows.timed_out(span))
        may_be_redistributed = bool(rewards[:-1].any()) and not rows.is_noted(span)
        found.append(EarlierEpisode(span, episode, may_be_redistributed))
    return found


def _transposed_pictures(own: gym.Space, stored: gym.Space) -> list[Path] | None:
    """The pictures whose channels SB3 has moved first. None if the spaces differ otherwise."""
    ours, theirs = dict(trees.leaves(own)), dict(trees.leaves(stored))
    if ours.keys() != theirs.keys():
        return None
    differing = [path for path in ours if ours[path] != theirs[path]]
    return differing if all(_channels_first(ours[p]) == theirs[p] for p in differing) else None


def _channels_first(space: gym.Space) -> gym.Space:
    if not (isinstance(space, spaces.Box) and len(space.shape) == 3):
        return space
    low, high = (np.moveaxis(bound, -1, 0) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=low.dtype.type)


def _channels_last(observation: Tree, space: gym.Space, pictures: list[Path]) -> Tree:
    leaves = dict(trees.leaves(observation))
    return trees.from_leaves(space, leaves | {p: np.moveaxis(leaves[p], 0, -1) for p in pictures})
