"""Episodes that are scored when they end, and the dense reward that one would write for them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Start = tuple[np.ndarray, dict[str, Any]]
Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def unbounded(size: int) -> spaces.Box:
    """The space of all vectors of `size` entries."""
    return spaces.Box(-np.inf, np.inf, (size,))


class Scored(gym.Env):
    """An episode of `STEPS` steps, whose last step pays `score()`."""

    STEPS: int

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self._step = 0
        self._begin()
        return np.array(self._observe(), np.float32), {}

    def step(self, action: Any) -> Step:
        self._act(action)
        self._step += 1
        ended = self._step == self.STEPS
        reward = self._final_reward() if ended else 0.0
        return np.array(self._observe(), np.float32), float(reward), ended, False, {}

    def score(self) -> float:
        """The score of the episode so far."""
        raise NotImplementedError

    def _final_reward(self) -> float:
        return self.score()

    def _begin(self) -> None:
        raise NotImplementedError

    def _observe(self) -> Any:
        raise NotImplementedError

    def _act(self, action: Any) -> None:
        raise NotImplementedError


class DenseReward(gym.Wrapper):
    """Pays each step's change in the env's `score()`, in place of the env's reward.

    An episode's rewards sum to its last score minus its first, which no action changes.
    """

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        start = self.env.reset(seed=seed, options=options)
        self._read_score = self.env.get_wrapper_attr("score")
        self._score = self._read_score()
        return start

    def step(self, action: Any) -> Step:
        observation, _, terminated, truncated, info = self.env.step(action)
        before, self._score = self._score, self._read_score()
        return observation, float(self._score - before), terminated, truncated, info
