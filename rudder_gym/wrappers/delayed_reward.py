"""Turns any task into one whose reward comes late."""

from typing import Any

import gymnasium as gym

from rudder_gym._util.arguments import scalar_reward, whole_number
from rudder_gym.wrappers.base import StepResult, Wrapper


class DelayedReward(Wrapper):
    """Withholds reward, and pays the sum at the episode's end and after each `every` steps.

    The step's own reward is in `info["original_reward"]`.

    Examples:
        >>> import gymnasium as gym, rudder_gym as rg
        >>> env = rg.DelayedReward(gym.make("CartPole-v1"), every=3)
        >>> _ = env.reset(seed=0)
        >>> [env.step(0)[1] for _ in range(4)]
        [0.0, 0.0, 3.0, 0.0]
    """

    def __init__(self, env: gym.Env, every: int | None = None) -> None:
        every = None if every is None else whole_number("every", every, 1)
        self._record(every=every)
        Wrapper.__init__(self, env)
        self.every = every
        self._steps, self._withheld = 0, 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._steps, self._withheld = 0, 0.0
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "original_reward": 0.0}

    def _step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        self._withheld += scalar_reward(reward)
        paid = 0.0
        if terminated or truncated or (self.every and self._steps % self.every == 0):
            paid, self._withheld = self._withheld, 0.0
        return observation, paid, terminated, truncated, {**info, "original_reward": reward}
