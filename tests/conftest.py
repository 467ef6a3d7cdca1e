import gymnasium as gym
import pytest
import torch

import rudder_gym as rg
from rudder_gym.envs.key_chest import sample_episodes

torch.set_num_threads(1)

KEY_CHEST = "KeyChest-MDP-nk1-pl0-v0"


@pytest.fixture
def env():
    return gym.make(KEY_CHEST)


@pytest.fixture(scope="session")
def episodes():
    return sample_episodes(gym.make(KEY_CHEST), 48, balanced=True)


@pytest.fixture(scope="session")
def model(episodes):
    """Shared by all tests: do not change it."""
    return rg.HopfieldModel().fit(episodes)
