"""Connects the redistribution wrappers to an agent's logger and replay buffer."""

from __future__ import annotations

from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from rudder_gym.sb3.replay import IRCRRelabeller, ModelRelabeller, ReplayRows
from rudder_gym.shaping.redistribution import Redistribution, RedistributionHost
from rudder_gym.shaping.rule import HER_REFUSAL


class RedistributionCallback(BaseCallback):
    """Logs how redistribution is doing, and keeps a replay buffer's rewards up to date.

    It records `rudder/true_return` (the mean of the last 100 episodes), `rudder/held_out_error`,
    `rudder/say`, `rudder/fits` and, for the auto model, `rudder/choice`. Pass the same object to
    later calls of `learn`, so that it still knows the stored episodes.

    Args:
        relabel: For off-policy agents. "model" rewrites stored rewards whenever the model changes.
            "ircr" gives every step its episode's min-max-scaled return, which is neither causal nor
            sum-preserving, and needs no wrapper. None leaves the buffer alone.
    """

    def __init__(self, relabel: str | None = "model") -> None:
        if relabel not in ("model", "ircr", None):
            raise ValueError(f"relabel must be 'model', 'ircr' or None, got {relabel!r}")
        super().__init__()
        self.relabel = relabel
        self._rules: dict[int, Redistribution] = {}
        self._rows: ReplayRows | None = None
        self._relabellers: list[Any] = []

    def _on_training_start(self) -> None:
        buffer = getattr(self.model, "replay_buffer", None)
        if isinstance(buffer, HerReplayBuffer):
            raise NotImplementedError(HER_REFUSAL)
        rules = _find_rules(self.training_env)
        if self.relabel == "ircr" and buffer is None:
            raise ValueError(f"IRCR needs a replay buffer, which {type(self.model).__name__} lacks")
        if self.relabel != "ircr" and not rules:
            raise ValueError(
                "found no redistribution wrapper in this process: wrap the VecEnv in "
                "VecRedistribution, or each env of a DummyVecEnv in RewardRedistribution"
            )
        known = (
            self._rows
            and self._rows.buffer is buffer
            and self._rows.in_step
            and rules == self._rules
        )
        self._rules = rules
        if not known:
            self._start_relabelling(buffer)
        elif self.relabel == "ircr" and self.locals["reset_num_timesteps"]:
            self._relabellers[0].restart()
        if self.relabel == "model" and self._rows:
            for rule, relabeller in zip(rules.values(), self._relabellers, strict=True):
                rule.listener = relabeller.note

    def _start_relabelling(self, buffer: Any) -> None:
        self._rows, self._relabellers = None, []
        if buffer is None or self.relabel is None:
            return
        self._rows = ReplayRows(buffer)
        if self.relabel == "ircr":
            self._relabellers = [IRCRRelabeller(self._rows)]
        else:
            self._relabellers = [
                ModelRelabeller(self._rows, r, env) for env, r in self._rules.items()
            ]

    def _on_step(self) -> bool:
        if self._rows:
            self._rows.added += 1
        if self._rules and self.locals["dones"].any():
            self._log()
        return True

    def _on_rollout_end(self) -> None:
        for relabeller in self._relabellers:
            relabeller.update()

    def _on_training_end(self) -> None:
        for rule in self._rules.values():
            rule.listener = None

    def _log(self) -> None:
        rules = list(self._rules.values())
        errors = [error for rule in rules if np.isfinite(error := rule.learner.held_out_error)]
        figures: dict[str, list[Any]] = {
            "true_return": [total for rule in rules for total in rule.recent_returns],
            "held_out_error": errors,
            "say": [rule.model.say * rule.has_fitted_model for rule in rules],
            "fits": [rule.learner.fits for rule in rules],
        }
        for name, values in figures.items():
            if values:
                self.logger.record(f"rudder/{name}", float(np.mean(values)))
        if choice := getattr(rules[0].model, "choice", None):
            self.logger.record("rudder/choice", choice)


def _find_rules(venv: VecEnv) -> dict[int, Redistribution]:
    """Each redistribution rule under `venv`, by the index of its first env."""
    while isinstance(venv, VecEnvWrapper):
        if isinstance(venv, RedistributionHost):
            return {0: venv.rule}
        venv = venv.venv
    rules = {}
    env: Any
    for index, env in enumerate(venv.envs if isinstance(venv, DummyVecEnv) else []):
        while not isinstance(env, RedistributionHost) and env is not env.unwrapped:
            env = env.env
        if isinstance(env, RedistributionHost):
            rules[index] = env.rule
    return rules
