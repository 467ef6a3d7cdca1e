"""Episodes and steps as scaled float matrices."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rudder_gym._util import trees
from rudder_gym.data.episodes import Episode
from rudder_gym.encoding.features import Encoder

_CHUNK_NUMBERS = 2**20
"""Values in one chunk of episodes (8 MiB as float64), to bound temporary arrays."""
_Steps = TypeVar("_Steps", bound=Sized)


class Encoders(NamedTuple):
    """The encoders of one env's observations and actions."""

    observation: Encoder
    action: Encoder

    def encode(self, episodes: Sequence[Episode]) -> list[EncodedEpisode]:
        """`episodes` as matrices."""
        seen = self.observation.of_each([episode.observations for episode in episodes])
        chosen = self.action.of_each([episode.actions for episode in episodes])
        parts = zip(seen, chosen, episodes, strict=True)
        return [EncodedEpisode(o, a, each.rewards, each.truncated) for o, a, each in parts]


class StepBatch(NamedTuple):
    """B encoded steps: one of each of B episodes, or the steps of one episode.

    Attributes:
        observations: (B, D).
        actions: (B, A).
        rewards: (B,).
        next_observations: (B, D).
        terminated: (B,) booleans.
        truncated: (B,) booleans.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    def rows(self, index: Any) -> StepBatch:
        """The steps at `index`."""
        return StepBatch(*(part[index] for part in self))


@dataclass(frozen=True, eq=False)
class EncodedEpisode:
    """An episode as float32 `observations` (T+1, D) and `actions` (T, A), and `rewards` (T,)."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def total_reward(self) -> float:
        """The undiscounted return."""
        return float(self.rewards.sum())

    def steps(self) -> StepBatch:
        """Its T steps."""
        ends = np.zeros((2, len(self)), bool)
        ends[int(self.truncated), -1] = True
        seen = self.observations
        return StepBatch(seen[:-1], self.actions, self.rewards, seen[1:], *ends)


def in_chunks(episodes: Sequence[_Steps], width: int) -> list[Sequence[_Steps]]:
    """`episodes` in runs of about a million numbers, if each step has `width` of them."""
    sizes = [len(episode) * width for episode in episodes]
    return [episodes[run] for run in trees.runs(sizes, _CHUNK_NUMBERS)]
