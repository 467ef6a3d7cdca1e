"""MineRL's milestones as the 0/1 return that models of demonstrations learn."""

import warnings
from typing import Any

import numpy as np

from rudder_gym._util import trees
from rudder_gym._util.arguments import scalar_reward
from rudder_gym.envs.minerl_tasks import DIAMOND_REWARD, goal_of, pays_by_quantity, reached
from rudder_gym.wrappers.base import StepResult, Wrapper


class MineRLSuccess(Wrapper):
    """Pays 1 on an episode's last step if it got an item worth `success`, and nothing else.

    This is the return that `load_minerl` gives. The milestone is in `info["original_reward"]`.

    Args:
        env: A MineRL env, adapted or not.
        success: 1024 is the diamond, 256 the iron pickaxe, and 2048 MineRL 1.0's diamond shovel.
    """

    def __init__(self, env: Any, success: float = DIAMOND_REWARD) -> None:
        self._record(success=success)
        Wrapper.__init__(self, env)
        self.success = float(success)
        old = getattr(self.unwrapped, "gym_env", None)
        self._task = getattr(getattr(old, "task", None), "name", "")
        if self._task and self.success == DIAMOND_REWARD != goal_of(self._task):
            warnings.warn(f"{self._task} has no diamond, so every return will be 0", stacklevel=2)
        self._rewards: list[float] = []
        self._inventories: list[trees.Tree] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._rewards, self._inventories = [], []
        self._note_inventory(observation)
        return observation, {**info, "original_reward": 0.0}

    def _step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._rewards.append(scalar_reward(reward))
        self._note_inventory(observation)
        paid = 0.0
        if terminated or truncated:
            inventory = trees.stack(self._inventories) if self._inventories else None
            paid = float(reached(self.success, self._task, np.array(self._rewards), inventory))
        return observation, paid, terminated, truncated, {**info, "original_reward": reward}

    def _note_inventory(self, observation: trees.Tree) -> None:
        if pays_by_quantity(self._task) and "inventory" in observation:
            self._inventories.append(trees.snapshot(observation["inventory"]))
