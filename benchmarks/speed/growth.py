"""Costs that must stay bounded as a replay buffer, the envs or the episodes grow."""

from functools import partial
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN

import rudder_gym as rg
from benchmarks.runner import Row
from benchmarks.speed.training import peak_gigabytes, seconds
from rudder_gym.wrappers.agent.replay_rows import ReplayRows

REPLAY_SIZES, REPLAY_WINDOW = (30_000, 300_000), 15_000
_NO_TRAINING: dict[str, Any] = {"learning_starts": 10**9, "seed": 0}


class _WinOrLose(gym.Env):
    """Three steps, each of which may raise the chance to win by 0.1. Say keeps moving on this."""

    observation_space, action_space = gym.spaces.Box(0, 3, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = np.zeros(2, np.float32)
        return self._state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state = self._state + np.array([1, action], np.float32)
        ended = bool(self._state[0] == 3)
        has_won = ended and self.np_random.random() < 0.3 + self._state[1] / 10
        return self._state, float(has_won), ended, False, {}


def replay() -> Row:
    """The writes and the time of relabelling a growing buffer, for a DQN that does not train."""
    agent, figures = DQN("MlpPolicy", rg.RewardRedistribution(_WinOrLose()), **_NO_TRAINING), {}
    learn, writes, write = partial(agent.learn, reset_num_timesteps=False), [], ReplayRows.write

    def counted(*arguments: Any) -> None:
        writes.append(1)
        write(*arguments)

    for size in REPLAY_SIZES:
        learn(size - REPLAY_WINDOW - agent.num_timesteps)
        writes.clear()
        with mock.patch.object(ReplayRows, "write", counted):
            taken = seconds(partial(learn, REPLAY_WINDOW))
        figures[f"Relabelling 3-step episodes, in the {REPLAY_WINDOW:,} steps up to {size:,}"] = (
            f"{3 * len(writes) / REPLAY_WINDOW:.1f} episodes written for each new one, "
            f"{1e3 * taken / REPLAY_WINDOW:.2f} ms a step in all"
        )
    envs = rg.RewardRedistribution(_WinOrLose()), _WinOrLose()
    agents = [DQN("MlpPolicy", env, **_NO_TRAINING).learn(10_000) for env in envs]
    wrapped, plain = (20 * seconds(partial(each.learn, 1), 20) for each in agents)
    figures["20 calls of `learn(1)` on a buffer of 10,000 steps"] = (
        f"{wrapped:.3f} s, and {plain:.3f} s unwrapped"
    )
    return figures


class _Lockstep(gym.vector.VectorEnv):
    """Envs of 4 random numbers. They end together, and pay the first times the action's sign."""

    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, count: int, steps: int) -> None:
        self.num_envs, self._left, self._totals = count, steps, np.zeros(count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._seen = self.np_random.standard_normal((self.num_envs, 4), np.float32)
        return self._seen, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._totals, self._left = (
            self._totals + self._seen[:, 0] * (2 * actions - 1),
            self._left - 1,
        )
        ended = np.full(self.num_envs, not self._left)
        return self.reset()[0], self._totals * ended, ended, np.zeros_like(ended), {}


def _peak_mebibytes() -> float:
    return peak_gigabytes() * 1e6 / 1024


def _play_in_lockstep(count: int, steps: int) -> Row:
    envs, rng = rg.VectorRedistribution(_Lockstep(count, steps)), np.random.default_rng(0)
    envs.reset(seed=0)
    before = _peak_mebibytes()
    for _ in range(steps - 1):
        envs.step(rng.integers(2, size=count))
    running = _peak_mebibytes() - before
    taken = seconds(partial(envs.step, rng.integers(2, size=count)))
    return {
        f"{count:,} envs of 4 numbers, with episodes of {steps:,} steps": (
            f"{running:.0f} MiB while they run, {_peak_mebibytes() - before:.0f} MiB at the peak "
            f"of the first fit, which takes {taken:.0f} s on {envs.model.episodes_fitted} episodes"
        )
    }


def many_envs() -> Row:
    """The memory of many running episodes."""
    return _play_in_lockstep(1024, 5000)


def long_episodes() -> Row:
    """The memory and the time of a fit on very long episodes."""
    return _play_in_lockstep(32, 120_000)
