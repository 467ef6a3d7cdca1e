"""Plug in a model of your own: it needs only `fit` and `tracker`."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

import rudder_gym as rg


class QuadraticCost:
    """Fits the return as a weighted sum, over steps, of each feature and its square."""

    def fit(self, episodes: rg.Episodes) -> None:
        sums = [terms(e.observations[:-1], e.actions).sum(axis=0) for e in episodes]
        self.weights = np.linalg.lstsq(np.array(sums), episodes.returns, rcond=None)[0]

    def tracker(self) -> "RunningSum":
        return RunningSum(self.weights)


class RunningSum:
    def __init__(self, weights: np.ndarray) -> None:
        self.weights, self.total = weights, 0.0

    def peek(self, observation: Any, action: Any) -> float:
        return self.total + float(terms(observation, action) @ self.weights)

    def step(
        self, observation: Any, action: Any, reward: float = 0.0, next_observation: Any = None
    ) -> float:
        self.total = self.peek(observation, action)
        return self.total


def terms(observation: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.hstack([observation, observation**2, action**2])


env = rg.RewardRedistribution(rg.DelayedReward(gym.make("Pendulum-v1")), model=QuadraticCost())
PPO("MlpPolicy", env, n_epochs=2, seed=0).learn(6000)
print(f"After 30 episodes, the model has earned a say of {env.model.say:.2f}")
