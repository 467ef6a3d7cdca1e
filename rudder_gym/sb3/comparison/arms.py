"""The ways in which one agent is trained, and the true returns that it gets."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from rudder_gym._util import trees
from rudder_gym.data.pictures import is_picture
from rudder_gym.sb3.comparison.curves import learning_curve
from rudder_gym.sb3.vec_env import VecRedistribution
from rudder_gym.wrappers.agent.replay_rows import ReplayRows, Span

PLAIN, UNDISCOUNTED, SPREAD, WRAPPED = "plain", "undiscounted", "spread", "wrapped"
UNDISCOUNTED_OPTIONS = {"gamma": 1.0, "gae_lambda": 1.0}


class SpreadEvenly(BaseCallback):
    """Gives each step in the replay buffer an equal share of its episode's return.

    Until an episode ends, its steps get the share of the env's episode before.
    """

    def _on_training_start(self) -> None:
        self._rows, count = (
            ReplayRows(self.locals["self"].replay_buffer),
            self.training_env.num_envs,
        )
        self._starts, self._totals, self._shares = [self._rows.added] * count, *np.zeros((2, count))

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        rows, first = self._rows, self._rows.added
        rows.catch_up()
        for step in range(first, rows.added):
            for env, start in enumerate(self._starts):
                span = Span(env, step, step + 1)
                self._totals[env] += rows.read(span)[0]
                if rows.ended(span):
                    span = Span(env, start, step + 1)
                    self._shares[env] = self._totals[env] / (step + 1 - start)
                    self._starts[env], self._totals[env] = step + 1, 0
                rows.write(span, np.full(span.stop - span.start, self._shares[env]))


def true_returns(monitors: Sequence[Monitor], steps: int) -> dict[str, np.ndarray]:
    """The `returns` of the episodes within `steps`, and the steps of all envs at their `ends`."""
    ends = np.concatenate([np.cumsum(m.get_episode_lengths()) * len(monitors) for m in monitors])
    returns = np.concatenate([monitor.get_episode_rewards() for monitor in monitors])
    order = np.argsort(ends, kind="stable")[: np.count_nonzero(ends <= steps)]
    return {"ends": ends[order], "returns": returns[order]}


@dataclass(frozen=True)
class Experiment:
    """What all arms share. `compare` describes the fields.

    Attributes:
        spec: The env's entry in Gymnasium's registry, which another process may lack.
    """

    make_env: Callable[[], gym.Env]
    spec: EnvSpec | None
    algorithm: Any
    policy: Any
    steps: int
    n_envs: int
    normalize: bool
    agent_options: dict[str, Any]
    wrapper_options: dict[str, Any]

    @property
    def arms(self) -> tuple[str, str, str]:
        """Plain, the rival that suits the algorithm, and wrapped."""
        is_off_policy = issubclass(self.algorithm, OffPolicyAlgorithm)
        return PLAIN, SPREAD if is_off_policy else UNDISCOUNTED, WRAPPED

    def agent(self, arm: str, seed: int) -> tuple[Any, list[Monitor]]:
        """An untrained agent, and the monitors that record its true returns."""
        if self.spec:
            gym.registry.setdefault(self.spec.id, self.spec)
        monitors = [Monitor(self.make_env()) for _ in range(self.n_envs)]
        venv: VecEnv = DummyVecEnv([lambda env=env: env for env in monitors])  # type: ignore[misc]
        if arm == WRAPPED:
            options: dict[str, Any] = {"seed": seed} | self.wrapper_options
            venv = VecRedistribution(venv, **options)
        if self.normalize:
            leaves = dict(trees.leaves(venv.observation_space))
            scaled = [
                p for p, s in leaves.items() if isinstance(s, gym.spaces.Box) and not is_picture(s)
            ]
            keys = [str(path[0]) for path in scaled if path] or None
            venv = VecNormalize(venv, norm_obs=bool(scaled), norm_obs_keys=keys)
        options = self.agent_options | (UNDISCOUNTED_OPTIONS if arm == UNDISCOUNTED else {})
        return self.algorithm(self.policy, venv, seed=seed, **options), monitors

    def run(self, arm: str, seed: int) -> dict[str, Any]:
        """Train one agent on one thread. Returns its `curve`, and the `seconds` that it took."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        agent, monitors = self.agent(arm, seed)
        try:
            start = time.perf_counter()
            agent.learn(self.steps, callback=SpreadEvenly() if arm == SPREAD else None)
            seconds = time.perf_counter() - start
        finally:
            agent.env.close()
            torch.set_num_threads(threads)
        episodes = true_returns(monitors, self.steps)
        if len(episodes["ends"]) < 2 * self.n_envs:
            raise ValueError(
                f"only {len(episodes['ends'])} episodes ended in {self.steps:,} steps of "
                f"{self.n_envs} envs; give more steps, or a TimeLimit"
            )
        curve = learning_curve(episodes["ends"], episodes["returns"], self.steps)
        return {"curve": curve.tolist(), "seconds": seconds}
