"""A hand-written training loop in the style of CleanRL, with no stable-baselines3 agent.

python examples/own_loop.py
"""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import rudder_gym as rg


@dataclass
class Options:
    env_id: str = "KeyChest-MDP-nk1-pl0-v0"
    envs: int = 16
    steps: int = 32  # for each env and update
    updates: int = 30
    epochs: int = 8
    gamma: float = 0.8
    clip: float = 0.2
    learning_rate: float = 0.01
    seed: int = 0


def train(options: Options) -> dict[str, Any]:
    """Train a policy with PPO's clipped loss and no critic. Returns the wrapper's last stats."""
    torch.manual_seed(options.seed)
    mode = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    plain = gym.make_vec(options.env_id, options.envs, "sync", vector_kwargs=mode)
    envs = rg.VectorRedistribution(plain, seed=options.seed)
    width, actions = map(
        gym.spaces.flatdim, (envs.single_observation_space, envs.single_action_space)
    )
    policy = nn.Sequential(nn.Linear(width, 32), nn.Tanh(), nn.Linear(32, actions))
    optimizer = torch.optim.Adam(policy.parameters(), options.learning_rate)

    observation, _ = envs.reset(seed=options.seed)
    for update in range(options.updates):
        rollout = []
        for _ in range(options.steps):
            with torch.no_grad():
                choice = torch.distributions.Categorical(logits=policy(torch.tensor(observation)))
            action = choice.sample()
            following, reward, terminated, truncated, _ = envs.step(action.numpy())
            rollout.append(
                (observation, action, choice.log_prob(action), reward, terminated | truncated)
            )
            observation = following
        seen, chosen, old, rewards, ended = (
            torch.tensor(np.array(part)) for part in zip(*rollout, strict=True)
        )

        to_go = rewards.float()
        for t in reversed(range(options.steps - 1)):
            to_go[t] += options.gamma * ~ended[t] * to_go[t + 1]
        advantages = to_go - to_go.mean(dim=1, keepdim=True)
        advantages /= advantages.std() + 1e-8
        for _ in range(options.epochs):
            new = torch.distributions.Categorical(logits=policy(seen)).log_prob(chosen)
            ratio = (new - old).exp()
            clipped = ratio.clamp(1 - options.clip, 1 + options.clip)
            optimizer.zero_grad()
            (-torch.min(ratio * advantages, clipped * advantages).mean()).backward()
            optimizer.step()

        stats = envs.stats()
        print(update, {name: stats[name] for name in ("true_return", "say", "why_no_say")})
    return envs.stats()


if __name__ == "__main__":
    train(Options())
