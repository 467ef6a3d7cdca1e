"""Keeps the true return in SB3's logs when a wrapper changes an episode's sum."""

import gymnasium as gym
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor


class TrueReturnMonitor(Monitor, gym.utils.RecordConstructorArgs):
    """SB3's Monitor, in a form that `env.spec` can rebuild."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        Monitor.__init__(self, env)


def monitored(env: gym.Env) -> gym.Env:
    """`env` with a Monitor. SB3 then adds none outside, where it would log shaped reward."""
    return env if is_wrapped(env, Monitor) else TrueReturnMonitor(env)
