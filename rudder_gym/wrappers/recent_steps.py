"""A short memory for agents in partially observed environments."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rudder_gym._util.arguments import whole_number
from rudder_gym.wrappers.base import StepResult, Wrapper


class RecentSteps(Wrapper):
    """Shows the agent the last `n` observations, each with the action that led to it.

    The observation is one float32 vector of `n` blocks, newest first. A block is a flattened
    observation followed by the flattened action (categories one-hot). Whatever lies before the
    episode's start is zero.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> rg.RecentSteps(gym.make("KeyChest-POMDP-nk3-pl50-v0"), n=8).observation_space.shape
        (40,)
    """

    def __init__(self, env: gym.Env, n: int = 8) -> None:
        n = whole_number("n", n, 1)
        self._record(n=n)
        Wrapper.__init__(self, env)
        self._step_space = spaces.Tuple((self.env.observation_space, self.env.action_space))
        block = spaces.flatten_space(self._step_space)
        if not isinstance(block, spaces.Box):
            raise ValueError(f"RecentSteps cannot flatten the unsupported space {self._step_space}")
        self.observation_space = spaces.Box(
            np.tile(np.minimum(block.low, 0), n).astype(np.float32),
            np.tile(np.maximum(block.high, 0), n).astype(np.float32),
        )
        self._blocks = np.zeros((n, block.shape[0]), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        first = np.asarray(spaces.flatten(self.env.observation_space, observation))
        self._blocks[:] = 0
        self._blocks[0, : first.size] = first
        return self._blocks.flatten(), info

    def _step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._blocks[1:] = self._blocks[:-1]
        self._blocks[0] = np.asarray(spaces.flatten(self._step_space, (observation, action)))
        return self._blocks.flatten(), reward, terminated, truncated, info
