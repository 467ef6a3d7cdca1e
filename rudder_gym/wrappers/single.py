"""Applies a reward shaper to a single environment."""

from typing import Any, NoReturn

import gymnasium as gym

from rudder_gym._util import trees
from rudder_gym._util.arguments import scalar_reward
from rudder_gym.data.steps import ALL, Steps
from rudder_gym.shaping.shaper import (
    HER_REFUSAL,
    Ending,
    RewardShaper,
    Transitions,
    invalidating_on_failure,
)
from rudder_gym.wrappers.base import StepResult, Wrapper
from rudder_gym.wrappers.order import OrderCheck
from rudder_gym.wrappers.stack import is_a, layers


class _TrueReturnInfo(dict[str, Any]):
    """Keeps the inner Monitor's return when an outer one, such as `make_vec_env`'s, reports."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "episode" and key in self:
            value = {**value, "r": self[key]["r"]}
        super().__setitem__(key, value)


class ShapingWrapper(Wrapper):
    """Pays the rewards that `shaper` decides, and puts the env's in `info["original_reward"]`."""

    def __init__(self, env: gym.Env, shaper: RewardShaper, monitor: bool) -> None:
        if monitor:
            from rudder_gym.wrappers.monitor import monitored  # it loads SB3

            env = monitored(env)
        Wrapper.__init__(self, env)
        self.shaper = shaper
        self._has_own_monitor = any(is_a(layer, "TrueReturnMonitor") for layer in layers(env))
        self._order = OrderCheck(self, changes_sums=monitor)
        self._observation: trees.Tree = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._order.look_outside()
        observation, info = self.env.reset(seed=seed, options=options)
        self.shaper.begin(0)
        self._observation = trees.snapshot(observation)
        return observation, {**info, "original_reward": 0.0}

    def _step(self, action: Any) -> StepResult:
        if self._observation is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        chosen = trees.snapshot(action)
        with invalidating_on_failure(self.shaper, 1):
            observation, reward, terminated, truncated, info = self.env.step(action)
            previous, self._observation = self._observation, trees.snapshot(observation)
            ends = bool(terminated), bool(truncated)
            step = Steps.one(previous, chosen, scalar_reward(reward), self._observation, *ends)
        endings = [Ending(0, 0, terminated, info)] if any(ends) else []
        paid = self.shaper.rewards(Transitions(ALL, step, endings)).item()
        info = {**info, "original_reward": reward}
        if self._has_own_monitor and self._order.records_infos:
            info.pop("episode", None)
        elif "episode" in info and self._order.is_monitored:
            info = _TrueReturnInfo(info)
        return observation, paid, terminated, truncated, info

    def compute_reward(self, *arguments: Any, **options: Any) -> NoReturn:
        """Refuse HER, which calls this to bypass the wrapper."""
        raise NotImplementedError(HER_REFUSAL)
