"""Hosts a reward rule on a single environment."""

from typing import Any, NoReturn

import gymnasium as gym

from rudder_gym import trees
from rudder_gym.shaping.rule import HER_REFUSAL, RewardRule, Transition


class RuleWrapper(gym.Wrapper):
    """Pays the rewards that `rule` decides, and puts the env's in `info["original_reward"]`."""

    def __init__(self, env: gym.Env, rule: RewardRule, monitor: bool) -> None:
        if monitor:
            from rudder_gym.wrappers.monitor import monitored  # it loads SB3

            env = monitored(env)
        gym.Wrapper.__init__(self, env)
        self.rule = rule
        self._observation: trees.Tree = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.rule.begin(0)
        self._observation = trees.snapshot(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        chosen = trees.snapshot(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        previous, self._observation = self._observation, trees.snapshot(observation)
        transition = Transition(
            0, previous, chosen, float(reward), self._observation, terminated, truncated, info
        )
        (paid,) = self.rule.rewards([transition])
        return observation, paid, terminated, truncated, {**info, "original_reward": reward}

    def compute_reward(self, *arguments: Any, **options: Any) -> NoReturn:
        """Refuse HER, which calls this to bypass the wrapper."""
        raise NotImplementedError(HER_REFUSAL)
