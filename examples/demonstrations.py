"""From five demonstrations to an agent, on a task that PPO does not solve by chance.

python examples/demonstrations.py
"""

import argparse
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rudder_gym as rg
from rudder_gym.sb3 import VecRedistribution

TASK = "MountainCar-v0"
SETTINGS: dict[str, Any] = {"n_steps": 128, "batch_size": 256, "n_epochs": 5, "learning_rate": 1e-3}


def swing(observation: np.ndarray) -> int:
    """Push the way the car is rolling. Your own recordings would stand in for this script."""
    return 2 if observation[1] >= 0 else 0


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    steps = parser.parse_args(arguments).steps

    demonstrations = rg.collect(gym.make(TASK), 5, swing)
    print(f"Five demonstrations take {-demonstrations.returns.mean():.0f} steps; the limit is 200.")
    for name in ("without", "with"):
        envs = make_vec_env(TASK, n_envs=16, seed=0)
        if name == "with":
            envs = VecRedistribution(envs, demonstrations=demonstrations)
            print(envs.model.describe())
        agent = PPO("MlpPolicy", VecNormalize(envs), seed=0, **SETTINGS)
        agent.learn(steps)
        returns = rg.collect(gym.make(TASK), 20, agent, seed=1).returns
        print(
            f"PPO {name} them reaches the flag in {np.mean(returns > -200):.0%} of episodes, "
            f"and takes {-returns.mean():.0f} steps."
        )


if __name__ == "__main__":
    main()
