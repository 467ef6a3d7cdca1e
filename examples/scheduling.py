"""Learn to dispatch job-shop-lib's ft06, whose only reward is minus the makespan.

pip install ".[benchmarks]"
python -m examples.scheduling
"""

from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.envs.natural.scheduling import Dispatching
from rudder_gym.sb3 import VecRedistribution

STEPS = 40_000
SETTINGS: dict[str, Any] = {"n_steps": 128, "batch_size": 256, "n_epochs": 5, "learning_rate": 1e-3}


def makespan(wrapped: bool = False, **settings: Any) -> float:
    """The mean makespan of an agent's last 100 training episodes."""
    venv = make_vec_env(Dispatching, n_envs=16, seed=0)  # its Monitors record the true return
    if wrapped:
        venv = VecRedistribution(venv)
    agent = MaskablePPO("MlpPolicy", VecNormalize(venv), seed=0, **SETTINGS | settings)
    return -float(np.mean([episode["r"] for episode in agent.learn(STEPS).ep_info_buffer or ()]))


def main() -> None:
    torch.set_num_threads(1)  # these networks are too small to gain from more
    print(f"Makespan after {STEPS:,} steps (the optimum is 55):")
    print(f"{makespan():6.1f}  plain PPO")
    print(f"{makespan(gamma=1.0, gae_lambda=1.0):6.1f}  PPO at gamma = gae_lambda = 1")
    print(f"{makespan(wrapped=True):6.1f}  wrapped PPO")


if __name__ == "__main__":
    main()
