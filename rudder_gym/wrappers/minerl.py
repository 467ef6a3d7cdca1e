"""MineRL's milestones as the 0/1 return that models of demonstrations learn."""

from typing import Any

import gymnasium as gym

from rudder_gym.envs.old_gym import from_gym

DIAMOND_REWARD = 1024.0


class MineRLSuccess(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays 1 on an episode's last step if any step paid at least `success`, and nothing else.

    This is the return that `load_minerl` gives. The milestone is in `info["original_reward"]`.

    Args:
        env: A MineRL env, adapted or not.
        success: 1024 is the diamond, 256 the iron pickaxe, and 2048 MineRL 1.0's diamond shovel.
    """

    def __init__(self, env: Any, success: float = DIAMOND_REWARD) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, success=success)
        gym.Wrapper.__init__(self, from_gym(env))
        self.success = float(success)
        self._succeeded = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._succeeded = False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._succeeded |= float(reward) >= self.success
        paid = float(self._succeeded and (terminated or truncated))
        return observation, paid, terminated, truncated, {**info, "original_reward": reward}
