"""Wrappers for stable-baselines3's VecEnv, their callback, and a test of whether they help."""

from rudder_gym.sb3.callback import RedistributionCallback
from rudder_gym.sb3.comparison.compare import compare
from rudder_gym.sb3.comparison.result import Comparison
from rudder_gym.sb3.vec_env import VecBeliefShaping, VecRedistribution

__all__ = [
    "Comparison",
    "RedistributionCallback",
    "VecBeliefShaping",
    "VecRedistribution",
    "compare",
]
