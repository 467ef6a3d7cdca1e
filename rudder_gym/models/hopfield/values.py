"""The values of stored steps, estimated from all episodes that pass through the same pattern."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rudder_gym.encoding.encoded import EncodedEpisode
from rudder_gym.models.hopfield.memory import equal_rows

_MAX_SWEEPS = 400
"""The most sweeps of iterative policy evaluation."""
_EPISODES_PER_COMPONENT = 2
"""Least-squares TD gets one principal component for this many episodes, to limit over-fitting."""
_MAX_SVD_NUMBERS = 2**21
"""Subsample the observations to at most about this many numbers, to bound the time of the SVD."""
_RIDGE = 0.1
"""Keeps the TD equations solvable along a direction that never changes."""


class StoredSteps:
    """The N steps of some episodes, one episode after the other.

    Args:
        episodes: The episodes.
        timeout_rewards: (N,) what each step would be paid if time ran out there. If given,
            time-outs are modelled as a constant hazard on every step. That acts as a discount, so
            a reward that every episode gets in the end has more value when it is near. The actions
            tried in a state are then weighted equally too, so that values do not reflect how often
            the policy chose each.

    Attributes:
        episodes: (N,) the episode of each step.
        last: (N,) whether it ends its episode.
    """

    def __init__(
        self, episodes: Sequence[EncodedEpisode], timeout_rewards: np.ndarray | None = None
    ) -> None:
        self.lengths = np.array([len(episode) for episode in episodes])
        self.episodes = np.repeat(np.arange(len(episodes)), self.lengths)
        self.last = np.append(np.diff(self.episodes) > 0, True)
        self._rewards = np.concatenate([episode.rewards for episode in episodes])
        self._to_go = np.concatenate([np.cumsum(e.rewards[::-1])[::-1] for e in episodes])
        timed_out = (self.lengths == self.lengths.max()) | [e.truncated for e in episodes]
        self._timed_out = self.last & timed_out[self.episodes]
        self._counted = ~self._timed_out | (timeout_rewards is None)
        self._hazard = 1 - self._counted.mean()
        self._timeout_rewards = 0.0 if timeout_rewards is None else timeout_rewards
        actions = np.concatenate([episode.actions for episode in episodes], dtype=np.float32)
        self._action_ids = None if timeout_rewards is None else equal_rows(actions)[1]

    def always_rising(self, patterns: np.ndarray) -> np.ndarray:
        """Which columns of `patterns` (N, P) grow on every step of every episode."""
        rises = (patterns[1:] > patterns[:-1])[~self.last[:-1]]
        return rises.all(axis=0) & rises.any(axis=0)

    def values(self, groups: np.ndarray) -> np.ndarray:
        """The reward-to-go of each step, if steps of one group (N,) are the same state.

        This solves the Bellman equation on the observed transitions between groups. A step that is
        alone in its group gets its own episode's outcome.
        """
        size, visits, weights = groups.max() + 1, np.bincount(groups), self._weights(groups)
        moves, move = np.unique(
            (groups * size + np.roll(groups, -1))[~self.last], return_inverse=True
        )
        counts = np.bincount(move, weights[~self.last])
        origin, successor = np.divmod(moves, size)
        # Self-transitions are solved exactly, so long waits need no more sweeps than short ones.
        stays = origin == successor
        departures = np.bincount(groups, weights * (self._counted + self._hazard))
        departures -= np.bincount(origin[stays], counts[stays], size)
        origin, successor, counts = origin[~stays], successor[~stays], counts[~stays]
        paid = self._counted * self._rewards + self._hazard * self._timeout_rewards
        rewards = np.bincount(groups, weights * paid)
        values = np.bincount(groups, self._to_go) / visits
        tolerance = 1e-5 * np.ptp(self._to_go)
        for sweep in range(_MAX_SWEEPS):
            previous = values
            values = (rewards + np.bincount(origin, counts * values[successor], size)) / departures
            if sweep % 10 == 0 and np.abs(values - previous).max() <= tolerance:
                break
        return values[groups]

    def advantages(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each step's TD error: reward + next value - value."""
        # A time limit that the pattern does not show is not the last action's doing.
        end_rate = (np.bincount(groups, self.last) / np.bincount(groups))[groups]
        following = np.where(self.last, 0, np.roll(values, -1))
        errors = self._counted * (self._rewards + following - values)
        return errors * np.where(self._timed_out, end_rate, 1)

    def _weights(self, groups: np.ndarray) -> np.ndarray:
        """(N,) importance weights: 1 / the count of each step's (state, action) pair."""
        if self._action_ids is None:
            return np.ones(len(groups))
        _, pair, counts = np.unique(groups * len(groups) + self._action_ids, False, True, True)
        return 1 / counts[pair]


def linear_value(episodes: Sequence[EncodedEpisode], sample: np.ndarray) -> np.ndarray:
    """The direction (D,) in which observations gain value, by least-squares TD.

    Where features are entangled, as an autoencoder's are, no weight on a single one shows progress.
    Along this direction, the `sample` (N, D) of observations has a standard deviation of 1, or 0.
    """
    centre = sample.mean(axis=0)
    centred = (sample[:: 1 + sample.size // _MAX_SVD_NUMBERS] - centre).astype(np.float64)
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    count = min(
        int(np.sum(singular > 1e-3 * singular[0])), len(episodes) // _EPISODES_PER_COMPONENT
    )
    whiten = axes[:count].T / singular[:count] * np.sqrt(len(centred))
    changes, rewards = _RIDGE * np.eye(count + 1), np.zeros(count + 1)
    for episode in episodes:
        now = np.column_stack(
            [(episode.observations[:-1] - centre) @ whiten, np.ones(len(episode))]
        )
        changes -= now.T @ np.diff(now, axis=0, append=0)
        rewards += episode.rewards @ now
    weights = np.linalg.solve(changes, rewards)[:-1]
    return whiten @ weights / (np.linalg.norm(weights) or 1.0)
