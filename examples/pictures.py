"""Train PPO from pictures with all reward at the end, and show what the wrapper saw."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import rudder_gym as rg
from rudder_gym.sb3 import VecRedistribution

STEPS = 60_000
PICTURE = "pictures.png"


class Orchard(gym.Env):
    """Fruit falls on a basket. The end pays 1 for each red one caught, and -1 for each green."""

    SIDE, FRUITS = 8, 12
    SKY, BASKET, RED, GREEN = (0, 0, 40), (240, 240, 240), (232, 40, 40), (64, 200, 64)
    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.basket, self.fallen, self.score = self.SIDE // 2, 0, 0
        self.drop()
        return self.draw(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.basket = min(max(self.basket + int(action) - 1, 0), self.SIDE - 1)
        self.row += 1
        if self.row == self.SIDE - 1:
            self.score += self.worth * (abs(self.basket - self.column) <= 1)
            self.fallen += 1
            self.drop()
        ended = self.fallen == self.FRUITS
        return self.draw(), float(self.score if ended else 0), ended, False, {}

    def drop(self) -> None:
        self.row, self.column = 0, int(self.np_random.integers(self.SIDE))
        self.worth = 1 if self.np_random.random() < 0.7 else -1

    def draw(self) -> np.ndarray:
        picture = np.full((self.SIDE, self.SIDE, 3), self.SKY, np.uint8)
        picture[self.row, self.column] = self.RED if self.worth > 0 else self.GREEN
        picture[-1, self.basket] = self.BASKET
        return picture


def train(env: Any, name: str) -> PPO:
    agent = PPO("MlpPolicy", env, n_steps=128, batch_size=256, learning_rate=1e-3, seed=0)
    agent.learn(STEPS)
    print(f"{name} PPO: true return {rg.collect(Orchard(), 50, agent).returns.mean():.1f}")
    return agent


def main() -> None:
    torch.set_num_threads(1)  # these networks are too small to gain from more
    train(make_vec_env(Orchard, 16), "plain")
    wrapped = VecRedistribution(make_vec_env(Orchard, 16))
    agent = train(wrapped, "wrapped")
    print(wrapped.model.describe())
    rg.plot_credit(wrapped.model, rg.collect(Orchard(), 1, agent)[0]).savefig(PICTURE, dpi=90)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
