"""From a folder of MineRL demonstrations to a PPO agent that trains on redistributed reward.

    python examples/minerl_agent.py ~/minerl-data

This starts Minecraft, which we have never run: our tests call `train` with MineRL's fake env.
"""

import sys
from typing import Any

from stable_baselines3 import PPO

import rudder_gym as rg
from rudder_gym.datasets import load_minerl

ENV_ID = "MineRLObtainDiamondVectorObf-v0"


def train(data: str, minerl_env: Any, steps: int, **ppo_settings: Any) -> PPO:
    demonstrations = load_minerl(data, env_id=ENV_ID)  # the return is 1 for a diamond, or else 0
    model = rg.HopfieldModel().fit(demonstrations)
    model.save("diamond.model")

    succeeding = rg.MineRLSuccess(minerl_env)  # the same return from the live game
    redistributed = rg.HopfieldRedistribution(succeeding, model=model, learn=False)
    env = rg.FlatSpaces(redistributed)  # spaces that SB3 takes
    return PPO("MultiInputPolicy", env, verbose=1, **ppo_settings).learn(steps)


if __name__ == "__main__":
    import gym
    import minerl  # noqa: F401  (registers its environments)

    train(sys.argv[1], gym.make(ENV_ID), steps=1_000_000).save("diamond-agent")
