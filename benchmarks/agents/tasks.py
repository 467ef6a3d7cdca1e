"""The tasks of the agents benchmark, and how one agent is trained and scored on one of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

import rudder_gym as rg
from benchmarks.envs import catalog
from benchmarks.envs.natural.scored import DenseReward
from rudder_gym.data.pictures import is_picture
from rudder_gym.envs.key_chest import ExactModel
from rudder_gym.sb3 import RedistributionCallback, VecRedistribution
from rudder_gym.sb3.comparison.arms import UNDISCOUNTED_OPTIONS, SpreadEvenly, true_returns

EVALUATION_SEED = 9_000


class EndsAtTimeLimit(gym.Wrapper):
    """Reports a time-out as termination, so that the agent does not bootstrap."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, False, info


@dataclass(frozen=True)
class Task:
    """An environment, an agent and a budget. Every arm gets all of these unchanged.

    Attributes:
        delay: Withhold the env's rewards to the end, except in the "dense" arm.
        late: The env's rewards are late by nature, and "dense" makes it with `on_time=True`.
        scored: The env has a `score()`, and "dense" is paid its change on each step.
        masked: The env has `action_masks()`, and the agent is MaskablePPO.
        sampled: Evaluate with sampled actions.
    """

    env_id: str
    steps: int
    arms: tuple[str, ...]
    algorithm: Any = PPO
    settings: dict[str, Any] = field(default_factory=dict)
    delay: bool = False
    late: bool = False
    scored: bool = False
    masked: bool = False
    sampled: bool = False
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

    def make(self, arm: str = "plain") -> gym.Env:
        """The environment with its own rewards."""
        options = {"on_time": True} if self.late and arm == "dense" else {}
        return catalog.make(self.env_id, **options)

    def observed(self, env: gym.Env) -> gym.Env:
        """`env` as the agent sees it."""
        if self.flatten:
            return gym.wrappers.FlattenObservation(env)
        return rg.RecentSteps(env, self.recent_steps) if self.recent_steps else env


RIVALS = ("plain", "undiscounted", "spread")
"""The arms that a user has without this library."""

_WITHOUT_DENSE = ("plain", "undiscounted", "ours")
_WITH_DENSE = (*_WITHOUT_DENSE, "dense")
_PENDULUM_PPO = {"gamma": 0.9, "learning_rate": 1e-3, "batch_size": 128, "use_sde": True}
_PENDULUM: dict[str, Any] = {
    "settings": {**_PENDULUM_PPO, "sde_sample_freq": 4, "n_steps": 512},
    "envs": 4,
}
_MUJOCO: dict[str, Any] = {
    "arms": (*_WITH_DENSE, "rrd"),
    "settings": {"n_steps": 256, "batch_size": 128, "policy_kwargs": {"log_std_init": -1.0}},
    "delay": True,
    "envs": 8,
    "normalize": True,
}
_ONE_ENV: dict[str, Any] = {"settings": {"n_steps": 1024, "batch_size": 128}}
_FLAT: dict[str, Any] = {**_ONE_ENV, "flatten": True, "sampled": True}
LIGHT: dict[str, Any] = {
    "settings": {"n_steps": 128, "batch_size": 256, "n_epochs": 5, "learning_rate": 1e-3},
    "envs": 16,
    "normalize": True,
    "sampled": True,
    "evaluation_episodes": 100,
}
_MDP, _POMDP = "KeyChest-MDP-nk3-pl50-v0", "KeyChest-POMDP-nk3-pl50-v0"
TASKS = {
    "lagged": Task("Lagged", 40_000, _WITH_DENSE, late=True, **LIGHT),
    "trade": Task("Trade", 60_000, _WITH_DENSE, delay=True, **LIGHT),
    "dose": Task("Dose", 60_000, _WITH_DENSE, late=True, **LIGHT),
    "umbrella": Task("Umbrella", 160_000, _WITH_DENSE, late=True, **LIGHT),
    "key-to-door": Task("KeyToDoor", 100_000, _WITH_DENSE, late=True, **LIGHT),
    "repeat-previous": Task(
        "popgym:popgym-RepeatPreviousEasy-v0",
        40_000,
        _WITH_DENSE,
        delay=True,
        recent_steps=8,
        **LIGHT,
    ),
    "lunar-lander": Task(
        "LunarLander-v3", 150_000, _WITH_DENSE, delay=True, **{**LIGHT, "evaluation_episodes": 32}
    ),
    "icu-sepsis": Task("ICU-Sepsis", 60_000, _WITHOUT_DENSE, **{**LIGHT, "normalize": False}),
    "key-chest-mdp-ppo": Task(_MDP, 32_000, (*_WITH_DENSE, "hopfield"), sampled=True),
    "key-chest-mdp-dqn": Task(
        _MDP, 24_000, ("plain", "ours", "dense", "hopfield"), DQN, sampled=True
    ),
    "key-chest-pomdp-ppo": Task(_POMDP, 32_000, _WITH_DENSE, recent_steps=8, sampled=True),
    "pendulum-ppo": Task(
        "Pendulum-v1", 80_000, (*_WITH_DENSE, "unsettled", "no-bootstrap"), delay=True, **_PENDULUM
    ),
    "pendulum-sac": Task(
        "Pendulum-v1",
        8_000,
        ("plain", "spread", "ours", "dense", "rrd", "ircr"),
        SAC,
        {
            "learning_rate": 1e-3,
            "policy_kwargs": {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}},
        },
        delay=True,
    ),
    "reacher-ppo": Task("Reacher-v5", 120_000, **_MUJOCO),
    "half-cheetah-ppo": Task("HalfCheetah-v5", 160_000, evaluation_episodes=5, **_MUJOCO),
    "cart-pole-dense": Task(
        "CartPole-v1", 30_000, ("plain", "ours"), settings={"n_steps": 512}, envs=4
    ),
    "pendulum-dense": Task("Pendulum-v1", 80_000, ("plain", "ours"), **_PENDULUM),
    "noisy-return": Task("NoisyReturn", 20_000, _WITHOUT_DENSE, settings={"n_steps": 512}, envs=4),
    "lottery": Task("Lottery", 40_000, _WITHOUT_DENSE, **LIGHT),
    "weather": Task("Weather", 40_000, _WITHOUT_DENSE, delay=True, **LIGHT),
    "dispatch-dense": Task("Dispatch", 40_000, _WITHOUT_DENSE, **LIGHT),
    "door-key-ppo": Task("DoorKey", 30_000, _WITHOUT_DENSE, **_FLAT),
    "catch-ppo": Task("Catch", 30_000, _WITH_DENSE, delay=True, **_FLAT),
    "long-catch-ppo": Task("LongCatch", 100_000, _WITH_DENSE, delay=True, **LIGHT),
    "minatar-breakout": Task("MinAtar/breakout", 200_000, _WITH_DENSE, delay=True, **LIGHT),
    "minatar-invaders": Task("MinAtar/space_invaders", 200_000, _WITH_DENSE, delay=True, **LIGHT),
    "minatar-seaquest": Task("MinAtar/seaquest", 200_000, _WITH_DENSE, delay=True, **LIGHT),
    "walker-ppo": Task("Walker2d-v5", 30_000, _WITH_DENSE, delay=True, normalize=True, **_ONE_ENV),
}
DISPATCH = Task("Dispatch", 0, (), delay=True, **LIGHT)
"""The scheduling task of the speed benchmark."""


def build_agent(task: Task, arm: str, seed: int) -> tuple[Any, list[Monitor]]:
    """An untrained agent, and the monitors that record its true returns.

    Args:
        task: What to train on.
        arm: One of `RIVALS`, "dense", "ours", "hopfield", "rrd", "ircr", or another rule for
            time limits: "unsettled" or "no-bootstrap".
        seed: Seeds the agent, the environments and the model.
    """
    monitors = [Monitor(task.make(arm)) for _ in range(task.envs)]

    def maker(env: gym.Env) -> Callable[[], gym.Env]:
        if task.delay and arm != "dense":
            env = rg.DelayedReward(env)
        if task.scored and arm == "dense":
            env = DenseReward(env)
        if arm == "no-bootstrap":
            env = EndsAtTimeLimit(env)
        if task.is_key_chest and arm == "dense":
            env = rg.RewardRedistribution(env, model=ExactModel(env), learn=False)
        elif task.wraps_each_env and arm in ("ours", "hopfield"):
            wrapper = rg.HopfieldRedistribution if arm == "hopfield" else rg.RewardRedistribution
            env = wrapper(env, seed=seed)
        return lambda: task.observed(env)

    venv: VecEnv = DummyVecEnv([maker(monitor) for monitor in monitors])
    if not task.wraps_each_env and arm not in (*RIVALS, "dense", "ircr"):
        model = rg.AdditiveModel(network="mlp", seed=seed) if arm == "rrd" else "auto"
        # RRD, as published, pays no remainder.
        settles = arm not in ("rrd", "unsettled")
        venv = VecRedistribution(venv, model, preserve_return=settles, seed=seed)
    if task.normalize:
        venv = VecNormalize(venv, norm_obs=not is_picture(venv.observation_space))
    settings = task.settings | (UNDISCOUNTED_OPTIONS if arm == "undiscounted" else {})
    algorithm: Any = MaskablePPO if task.masked else task.algorithm
    return algorithm("MlpPolicy", venv, seed=seed, **settings), monitors


def train(task: str, arm: str, seed: int, steps: int) -> dict[str, Any]:
    """Train one agent. Returns its training episodes' true returns, and its final true return."""
    agent, episodes = trained_agent(TASKS[task], arm, seed, steps)
    return {**episodes, "final": evaluate(TASKS[task], agent)}


def trained_agent(spec: Task, arm: str, seed: int, steps: int) -> tuple[Any, dict[str, Any]]:
    """A trained agent, and the last steps and true returns of its training episodes."""
    torch.distributions.Distribution.set_default_validate_args(False)  # slow, and changes nothing
    agent, monitors = build_agent(spec, arm, seed)
    callback: BaseCallback | None = None
    if arm == "spread":
        callback = SpreadEvenly()
    elif arm == "ircr":
        callback = RedistributionCallback("ircr")
    agent.learn(steps, callback=callback)
    return agent, true_returns(monitors, steps)


def evaluate(task: Task, agent: Any | None) -> float:
    """The mean true return of `agent`, or of random actions, from the same starts for all."""
    if task.env_id == "ICU-Sepsis":
        uniform = np.full((716, 25), 1 / 25)
        return catalog.sepsis_value(_probabilities(agent, np.arange(716)) if agent else uniform)
    env = task.observed(task.make())
    if task.env_id == "Umbrella" and agent:
        # The expected return. Forty random rewards an episode would drown a sampled one.
        starts = np.array([env.reset(seed=EVALUATION_SEED + i)[0] for i in range(1000)])
        right = _probabilities(agent, starts)[np.arange(len(starts)), starts[:, 0].astype(int)]
        return float(2 * right.mean() - 1)

    def policy(observation: np.ndarray) -> Any:
        assert agent is not None
        return agent.predict(_as_seen(agent, observation), deterministic=not task.sampled)[0][()]

    played = rg.collect(env, task.evaluation_episodes, policy if agent else None, EVALUATION_SEED)
    return float(played.returns.mean())


def _as_seen(agent: Any, observation: np.ndarray) -> np.ndarray:
    normalizer = agent.get_vec_normalize_env()
    return normalizer.normalize_obs(observation) if normalizer else observation


def _probabilities(agent: Any, observations: np.ndarray) -> np.ndarray:
    seen = torch.as_tensor(_as_seen(agent, observations))
    return agent.policy.get_distribution(seen).distribution.probs.detach().double().numpy()
