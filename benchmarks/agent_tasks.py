"""The tasks of the agents benchmark, and how one agent is trained and scored on one of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

import rudder_gym as rg
from benchmarks.agent_envs import MAKERS
from rudder_gym.envs.key_chest import ExactModel
from rudder_gym.sb3 import RedistributionCallback, VecRedistribution

EVALUATION_SEED = 9_000


class EndsAtTimeLimit(gym.Wrapper):
    """Reports a time-out as termination, so that the agent does not bootstrap."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, False, info


@dataclass(frozen=True)
class Task:
    """An environment, an agent and a budget. Every arm gets all of these unchanged."""

    env_id: str
    steps: int
    arms: tuple[str, ...]
    algorithm: Any = PPO
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: int = 5
    delay: bool = False
    recent_steps: int = 0
    flatten: bool = False
    envs: int = 1
    normalize: bool = False
    evaluation_episodes: int = 20

    @property
    def is_key_chest(self) -> bool:
        return self.env_id.startswith("KeyChest")

    @property
    def wraps_each_env(self) -> bool:
        """Whether to redistribute inside `observed`, where the env's own observations are seen."""
        return self.is_key_chest or self.flatten

    def make(self) -> gym.Env:
        """The environment with its own rewards."""
        return MAKERS[self.env_id]() if self.env_id in MAKERS else gym.make(self.env_id)

    def observed(self, env: gym.Env) -> gym.Env:
        """`env` as the agent sees it."""
        if self.flatten:
            return gym.wrappers.FlattenObservation(env)
        return rg.RecentSteps(env, self.recent_steps) if self.recent_steps else env


_LIMITED, _HOPFIELD = ("plain", "ours", "limit"), ("plain", "hopfield", "limit")
_PENDULUM_PPO = {"gamma": 0.9, "learning_rate": 1e-3, "batch_size": 128, "use_sde": True}
_PENDULUM: dict[str, Any] = {
    "settings": {**_PENDULUM_PPO, "sde_sample_freq": 4, "n_steps": 512},
    "envs": 4,
}
_MUJOCO: dict[str, Any] = {
    "arms": (*_LIMITED, "rrd"),
    "settings": {"n_steps": 256, "batch_size": 128, "policy_kwargs": {"log_std_init": -1.0}},
    "seeds": 3,
    "delay": True,
    "envs": 8,
    "normalize": True,
}
_UNSEEN: dict[str, Any] = {"settings": {"n_steps": 1024, "batch_size": 128}}
TASKS = {
    "key-chest-mdp-ppo": Task("KeyChest-MDP-nk3-pl50-v0", 32_000, _HOPFIELD),
    "key-chest-mdp-dqn": Task("KeyChest-MDP-nk3-pl50-v0", 24_000, _HOPFIELD, DQN),
    "key-chest-pomdp-ppo": Task("KeyChest-POMDP-nk3-pl50-v0", 32_000, _LIMITED, recent_steps=8),
    "pendulum-ppo": Task(
        "Pendulum-v1", 80_000, (*_LIMITED, "unsettled", "no-bootstrap"), delay=True, **_PENDULUM
    ),
    "pendulum-sac": Task(
        "Pendulum-v1",
        8_000,
        (*_LIMITED, "rrd", "ircr"),
        SAC,
        {
            "learning_rate": 1e-3,
            "policy_kwargs": {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}},
        },
        seeds=3,
        delay=True,
    ),
    "reacher-ppo": Task("Reacher-v5", 120_000, **_MUJOCO),
    "half-cheetah-ppo": Task("HalfCheetah-v5", 160_000, evaluation_episodes=5, **_MUJOCO),
    "cart-pole-dense": Task(
        "CartPole-v1", 30_000, ("plain", "ours"), settings={"n_steps": 512}, envs=4
    ),
    "pendulum-dense": Task("Pendulum-v1", 80_000, ("plain", "ours"), **_PENDULUM),
    "noisy-return": Task(
        "NoisyReturn", 20_000, ("plain", "ours"), settings={"n_steps": 512}, envs=4
    ),
    "door-key-ppo": Task("DoorKey", 30_000, ("plain", "ours"), flatten=True, **_UNSEEN),
    "catch-ppo": Task("Catch", 30_000, _LIMITED, delay=True, flatten=True, **_UNSEEN),
    "walker-ppo": Task("Walker2d-v5", 30_000, _LIMITED, delay=True, normalize=True, **_UNSEEN),
}


def build_agent(task: Task, arm: str, seed: int) -> tuple[Any, list[Monitor]]:
    """An untrained agent, and the monitors that record its true returns.

    Args:
        task: What to train on.
        arm: "plain", "limit", "ours", "hopfield", "rrd", "ircr", or another rule for time limits:
            "unsettled" or "no-bootstrap".
        seed: Seeds the agent, the environments and the model.
    """
    monitors = [Monitor(task.make()) for _ in range(task.envs)]

    def maker(env: gym.Env) -> Callable[[], gym.Env]:
        if task.delay and arm != "limit":
            env = rg.DelayedReward(env)
        if arm == "no-bootstrap":
            env = EndsAtTimeLimit(env)
        if task.is_key_chest and arm == "limit":
            env = rg.RewardRedistribution(env, model=ExactModel(env), learn=False)
        elif task.wraps_each_env and arm in ("ours", "hopfield"):
            wrapper = rg.HopfieldRedistribution if arm == "hopfield" else rg.RewardRedistribution
            env = wrapper(env, seed=seed)
        return lambda: task.observed(env)

    venv: VecEnv = DummyVecEnv([maker(monitor) for monitor in monitors])
    if not task.wraps_each_env and arm not in ("plain", "limit", "ircr"):
        model = rg.AdditiveModel(network="mlp", seed=seed) if arm == "rrd" else "auto"
        # RRD, as published, pays no remainder.
        settles = arm not in ("rrd", "unsettled")
        venv = VecRedistribution(venv, model, preserve_return=settles, seed=seed)
    venv = VecNormalize(venv) if task.normalize else venv
    agent = task.algorithm("MlpPolicy", venv, seed=seed, **task.settings)
    return agent, monitors


def train(task: str, arm: str, seed: int, steps: int) -> dict[str, Any]:
    """Train one agent. Returns its training episodes' true returns, and its final true return."""
    spec = TASKS[task]
    torch.distributions.Distribution.set_default_validate_args(False)  # slow, and changes nothing
    agent, monitors = build_agent(spec, arm, seed)
    relabels = spec.algorithm is not PPO and arm not in ("plain", "limit")
    callback = RedistributionCallback("ircr" if arm == "ircr" else "model") if relabels else None
    agent.learn(steps, callback=callback)
    ends = np.concatenate([np.cumsum(m.get_episode_lengths()) * spec.envs for m in monitors])
    returns = np.concatenate([monitor.get_episode_rewards() for monitor in monitors])
    order = np.argsort(ends, kind="stable")[: np.count_nonzero(ends <= steps)]
    return {"ends": ends[order], "returns": returns[order], "final": evaluate(spec, agent)}


def evaluate(task: Task, agent: Any | None) -> float:
    """The mean true return of `agent`, or of random actions, from the same starts for all."""
    policy = None
    if agent is not None:
        # In a grid, a deterministic policy can walk into the same wall for ever.
        deterministic = not (task.is_key_chest or task.flatten)
        normalizer = agent.get_vec_normalize_env()

        def policy(observation: np.ndarray) -> Any:
            seen = normalizer.normalize_obs(observation) if normalizer else observation
            return agent.predict(seen, deterministic=deterministic)[0]

    env = task.observed(task.make())
    return float(rg.collect(env, task.evaluation_episodes, policy, EVALUATION_SEED).returns.mean())
