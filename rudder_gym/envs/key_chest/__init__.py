"""The one-dimensional key-chest task, its exact solution and a fast sampler."""

from rudder_gym.envs.key_chest.env import KeyChestEnv
from rudder_gym.envs.key_chest.exact import ExactModel, action_values
from rudder_gym.envs.key_chest.sampling import sample_episodes

__all__ = ["ExactModel", "KeyChestEnv", "action_values", "sample_episodes"]
