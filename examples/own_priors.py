"""Say what you know about MountainCar as a prior that fades, and train PPO with it."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

import rudder_gym as rg

STEPS = 16_384


def builds_momentum(observation: np.ndarray, action: Any, next_observation: np.ndarray) -> bool:
    """The car is pushed the way it is already going."""
    return bool((action - 1) * observation[1] > 0)


def main() -> None:
    torch.set_num_threads(1)
    # Every step really pays -1. The prior starts these steps at 0, and is half gone in 20,000.
    belief = rg.Belief(builds_momentum, mean=0.0, pseudo_count=20_000)
    for name, beliefs in (("no prior", []), ("with the prior", [belief])):
        env = rg.BeliefShaping(gym.make("MountainCar-v0"), beliefs)
        # The velocity is tiny beside the position, and PPO needs to see its sign.
        seen: gym.Env = gym.wrappers.RescaleObservation(env, np.float32(-3), np.float32(3))
        agent = PPO("MlpPolicy", seen, n_steps=1024, gae_lambda=0.5, seed=0).learn(STEPS)
        # SB3's own record holds the true return, because BeliefShaping put a Monitor inside.
        recent = [episode["r"] for episode in agent.ep_info_buffer or []][-10:]
        print(f"{name}: true return {np.mean(recent):.0f}, matches {env.counts}")


if __name__ == "__main__":
    main()
