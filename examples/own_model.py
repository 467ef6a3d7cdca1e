"""Plug in a model of your own. It is batched, cross-validated, saved, and usable by name."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

import rudder_gym as rg


def terms(steps: rg.StepBatch) -> np.ndarray:
    """(B, K) a constant, each feature of the observation and the action, and its square."""
    features = np.hstack([steps.observations, steps.actions])
    return np.column_stack([np.ones(len(features)), features, features**2])


@dataclass
class RunningSum(rg.Predictor):
    weights: np.ndarray

    def start(self) -> np.ndarray:
        return np.zeros(1)

    def advance(self, states: np.ndarray, steps: rg.StepBatch) -> tuple[np.ndarray, np.ndarray]:
        totals = states[:, 0] + terms(steps) @ self.weights
        return totals[:, None], totals


@rg.register("quadratic")
class QuadraticModel(rg.FeatureModel):
    """Fits the return as a sum over steps of a quadratic reward."""

    predictor_class = RunningSum

    def train(self, episodes: list[rg.EncodedEpisode], encoders: rg.Encoders) -> RunningSum:
        sums = [terms(episode.steps()).sum(axis=0) for episode in episodes]
        returns = [episode.total_reward for episode in episodes]
        return RunningSum(np.linalg.lstsq(np.array(sums), np.array(returns), rcond=1e-6)[0])


rg.check_model(QuadraticModel())

env = rg.RewardRedistribution(rg.DelayedReward(gym.make("Pendulum-v1")), model="quadratic")
PPO("MlpPolicy", env, n_epochs=2, seed=0).learn(6000)
print(f"After 30 episodes, the model has earned a say of {env.model.say:.2f}")

with tempfile.TemporaryDirectory() as folder:
    env.model.save(Path(folder, "pendulum.model"))
    print(rg.load_model(Path(folder, "pendulum.model")))

auto = rg.AutoModel(candidates=["quadratic", "sparse"])
print(auto.fit(rg.collect(rg.DelayedReward(gym.make("Pendulum-v1")), 32)))
