"""Wrappers for stable-baselines3's VecEnv, and the callback that goes with them."""

from rudder_gym.sb3.callback import RedistributionCallback
from rudder_gym.sb3.vec_env import VecBeliefShaping, VecRedistribution

__all__ = ["RedistributionCallback", "VecBeliefShaping", "VecRedistribution"]
