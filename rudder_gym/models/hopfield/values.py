"""What a stored step is worth, estimated from all episodes that pass through its pattern."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rudder_gym.models.encoded import EncodedEpisode

_MAX_SWEEPS = 400


class Steps:
    """The N steps of some episodes, one episode after the other.

    Attributes:
        episodes: (N,) the episode of each step.
        last: (N,) whether it ends its episode.
    """

    def __init__(self, episodes: Sequence[EncodedEpisode]) -> None:
        self.lengths = np.array([len(episode) for episode in episodes])
        self.episodes = np.repeat(np.arange(len(episodes)), self.lengths)
        self.last = np.append(np.diff(self.episodes) > 0, True)
        self._rewards = np.concatenate([episode.rewards for episode in episodes])
        self._to_come = np.concatenate([np.cumsum(e.rewards[::-1])[::-1] for e in episodes])
        timed_out = (self.lengths == self.lengths.max()) | [e.truncated for e in episodes]
        self._timed_out = self.last & timed_out[self.episodes]

    def values(self, groups: np.ndarray) -> np.ndarray:
        """The reward to come from each step on, if steps of one group (N,) are the same state.

        This solves the Bellman equation on the observed moves between groups. A step that is alone
        in its group gets its own episode's outcome.
        """
        size, visits = groups.max() + 1, np.bincount(groups)
        moves, counts = np.unique((groups * size + np.roll(groups, -1))[~self.last], return_counts=True)
        origin, goal = np.divmod(moves, size)
        # Staying put is solved exactly, so long waits need no more sweeps than short ones.
        stays = origin == goal
        departures = visits - np.bincount(origin[stays], counts[stays], size)
        origin, goal, counts = origin[~stays], goal[~stays], counts[~stays]
        rewards = np.bincount(groups, self._rewards)
        values = np.bincount(groups, self._to_come) / visits
        tolerance = 1e-5 * np.ptp(self._to_come)
        for sweep in range(_MAX_SWEEPS):
            previous = values
            values = (rewards + np.bincount(origin, counts * values[goal], size)) / departures
            if sweep % 10 == 0 and np.abs(values - previous).max() <= tolerance:
                break
        return values[groups]

    def lambda_returns(self, values: np.ndarray, decay: float) -> np.ndarray:
        """The TD(`decay`) target of each step, given each step's value."""
        errors, carried, span = self._errors(values), decay * ~self.last, 1
        while decay**span > 1e-3:
            errors = errors + carried * np.roll(errors, -span)
            carried, span = carried * np.roll(carried, -span), 2 * span
        return values + errors

    def advantages(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """How much better than its value each step turned out."""
        # A time limit that the pattern does not show is not the last action's doing.
        foreseen = (np.bincount(groups, self.last) / np.bincount(groups))[groups]
        return self._errors(values) * np.where(self._timed_out, foreseen, 1)

    def _errors(self, values: np.ndarray) -> np.ndarray:
        return self._rewards + np.where(self.last, 0, np.roll(values, -1)) - values
