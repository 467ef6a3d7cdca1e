"""Keeps the true return in SB3's logs when a wrapper changes an episode's sum."""

from typing import SupportsFloat

import gymnasium as gym
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor

from rudder_gym._util.arguments import scalar_reward


class ScalarReward(gym.RewardWrapper, gym.utils.RecordConstructorArgs):
    """Raises a clear error for a vector reward, before a Monitor fails on it inside numpy."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.RewardWrapper.__init__(self, env)

    def reward(self, reward: SupportsFloat) -> float:
        return scalar_reward(reward)


class TrueReturnMonitor(Monitor, gym.utils.RecordConstructorArgs):
    """SB3's Monitor, in a form that `env.spec` can rebuild."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        Monitor.__init__(self, env)


def monitored(env: gym.Env) -> gym.Env:
    """`env` with a Monitor. SB3 then adds none outside, where it would log shaped reward."""
    return env if is_wrapped(env, Monitor) else TrueReturnMonitor(ScalarReward(env))
