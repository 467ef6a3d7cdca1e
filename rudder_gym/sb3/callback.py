"""Connects the redistribution wrappers to an agent's logger and replay buffer."""

from __future__ import annotations

from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from rudder_gym.datasets.replay_buffer import ReplayRows
from rudder_gym.sb3.checkpoints import keep_with
from rudder_gym.sb3.replay import IRCRRelabeller, ModelRelabeller
from rudder_gym.shaping.redistribution import Redistribution, RedistributionMixin
from rudder_gym.shaping.shaper import HER_REFUSAL
from rudder_gym.wrappers.stack import layers

_LOGGED = ("true_return", "return_spread", "held_out_error", "say", "fits")


class RedistributionCallback(BaseCallback):
    """Logs how redistribution is doing, checkpoints it, and keeps a replay buffer up to date.

    It records the figures of the wrapper's `stats()` under `rudder/`.

    Args:
        relabel: For off-policy agents. "model" rewrites stored rewards whenever the model changes.
            "ircr" gives every step its episode's min-max-scaled return, which is neither causal nor
            sum-preserving, and needs no wrapper. None leaves the buffer alone.
        checkpoint: Put the learner in every file that the agent is saved to from now on, and resume
            a new wrapper from the one that the agent was loaded with.
    """

    def __init__(self, relabel: str | None = "model", *, checkpoint: bool = True) -> None:
        if relabel not in ("model", "ircr", None):
            raise ValueError(f"relabel must be 'model', 'ircr' or None, got {relabel!r}")
        super().__init__()
        self.relabel, self.checkpoint = relabel, checkpoint
        self._shapers: dict[range, Redistribution] = {}
        self._rows: ReplayRows | None = None
        self._relabellers: list[Any] = []
        self._logged_episodes = 0
        self._paused_at: Any = None  # the agent's observation when its last whole rollout ended

    def _on_training_start(self) -> None:
        buffer = getattr(self.model, "replay_buffer", None)
        if isinstance(buffer, HerReplayBuffer):
            raise NotImplementedError(HER_REFUSAL)
        shapers = _find_shapers(self.training_env)
        if self.relabel == "ircr" and buffer is None:
            raise ValueError(f"IRCR needs a replay buffer, which {type(self.model).__name__} lacks")
        if self.relabel != "ircr" and not shapers:
            raise ValueError(
                "found no redistribution wrapper in this process: wrap the VecEnv in "
                "VecRedistribution, or each env of a DummyVecEnv in RewardRedistribution"
            )
        if self.checkpoint and shapers:
            keep_with(self.model, list(shapers.values()))
        rows, previous, self._shapers = self._rows, self._shapers, shapers
        # Ctrl-C can come between storing a step and the next call here.
        if rows and rows.buffer is buffer and rows.unseen <= 1 and shapers == previous:
            rows.catch_up()
            for relabeller in self._relabellers:
                relabeller.resume(is_unbroken=self._paused_at is self.model._last_obs)
        else:
            self._start_relabelling(buffer)
        if self.relabel == "model" and self._rows:
            for shaper, relabeller in zip(shapers.values(), self._relabellers, strict=True):
                shaper.listener = relabeller.note
        self._relabel()

    def _start_relabelling(self, buffer: Any) -> None:
        self._rows, self._relabellers = None, []
        if buffer is None or self.relabel is None:
            return
        self._rows = ReplayRows(buffer)
        if self.relabel == "ircr":
            self._relabellers = [IRCRRelabeller(self._rows)]
        else:
            self._relabellers = [
                ModelRelabeller(self._rows, shaper, envs) for envs, shaper in self._shapers.items()
            ]

    def _on_rollout_start(self) -> None:
        self._paused_at = None

    def _on_step(self) -> bool:
        if self._rows:
            self._rows.catch_up()
        for relabeller in self._relabellers:
            relabeller.step_taken()
        episodes = sum(shaper.returns.episodes for shaper in self._shapers.values())
        if episodes != self._logged_episodes:
            self._logged_episodes = episodes
            self._log()
        return True

    def _on_rollout_end(self) -> None:
        self._relabel()
        self._paused_at = self.model._last_obs

    def _on_training_end(self) -> None:
        self._relabel()
        for shaper in self._shapers.values():
            shaper.listener = None

    def _relabel(self) -> None:
        if self._rows:
            self._rows.catch_up()
        for relabeller in self._relabellers:
            relabeller.update()

    def _log(self) -> None:
        stats = [shaper.stats() for shaper in self._shapers.values()]
        for name in _LOGGED:
            if values := [each[name] for each in stats if each[name] is not None]:
                self.logger.record(f"rudder/{name}", float(np.mean(values)))
        if stats[0]["choice"]:
            self.logger.record("rudder/choice", stats[0]["choice"])


def _find_shapers(venv: VecEnv) -> dict[range, Redistribution]:
    """Each redistribution shaper under `venv`, by the indices of the envs that it pays."""
    *_, base = layers(venv)
    stacks: list[tuple[range, Any]] = [(range(venv.num_envs), venv)]
    if isinstance(base, DummyVecEnv):
        stacks += [(range(index, index + 1), env) for index, env in enumerate(base.envs)]
    shapers = {}
    for envs, stack in stacks:
        if wrapper := next((e for e in layers(stack) if isinstance(e, RedistributionMixin)), None):
            shapers[envs] = wrapper.shaper
            if stack is venv:
                break
    return shapers
