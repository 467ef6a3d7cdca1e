"""Logs, checkpoints and options for an agent that trains on redistributed reward."""

from __future__ import annotations

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from rudder_gym.sb3.ircr import IRCRRelabeller
from rudder_gym.wrappers.agent.link import AgentLink
from rudder_gym.wrappers.agent.replay_rows import ReplayRows

_LOGGED = ("true_return", "return_spread", "held_out_error", "say", "fits")


class RedistributionCallback(BaseCallback):
    """Logs how redistribution is doing, and saves the learner with the agent.

    It records the figures of the wrapper's `stats()` under `rudder/`. Its options stay with the
    agent for later calls of `learn`, and it links wrappers that have `attach=False` too.

    Args:
        relabel: For off-policy agents. "model" rewrites stored rewards when the model changes, as
            the wrapper alone does. "ircr" gives every step its episode's min-max-scaled return,
            which is neither causal nor sum-preserving, and needs no wrapper. None leaves the
            buffer alone, and an on-policy agent's too.
        checkpoint: Put the learner in every file that the agent is saved to from now on, and resume
            the one that the agent was loaded with.
    """

    def __init__(self, relabel: str | None = "model", *, checkpoint: bool = True) -> None:
        if relabel not in ("model", "ircr", None):
            raise ValueError(f"relabel must be 'model', 'ircr' or None, got {relabel!r}")
        super().__init__()
        self.relabel, self.checkpoint = relabel, checkpoint
        self._attach_before: dict[Any, bool] = {}  # by shaper
        self._ircr: IRCRRelabeller | None = None
        self._logged_episodes = 0
        self._paused_at: Any = None  # the agent's observation when its last whole rollout ended

    def _on_training_start(self) -> None:
        link = AgentLink.of(self.model)
        link.relabels, link.checkpoints = self.relabel == "model", self.checkpoint
        link.connect(self.model)
        if self.relabel == "ircr":
            self._start_ircr()
        elif not link.shapers:
            raise ValueError(
                "found no redistribution wrapper in this process: wrap the VecEnv in "
                "VecRedistribution, or each env of a DummyVecEnv in RewardRedistribution"
            )
        self._attach_before = {shaper: shaper.attach for shaper in link.shapers}
        for shaper in link.shapers:
            shaper.attach = True
        if link.replay:
            link.replay.is_strict = True
            for relabeller in link.replay.relabellers.values():
                relabeller.update()

    def _start_ircr(self) -> None:
        buffer, ircr = getattr(self.model, "replay_buffer", None), self._ircr
        if buffer is None:
            raise ValueError(f"IRCR needs a replay buffer, which {type(self.model).__name__} lacks")
        # Ctrl-C can come between storing a step and the next call here.
        if ircr and ircr.rows.buffer is buffer and ircr.rows.unseen <= 1:
            ircr.resume(is_unbroken=self._paused_at is self.model._last_obs)
        else:
            self._ircr = IRCRRelabeller(ReplayRows(buffer))

    def _on_rollout_start(self) -> None:
        self._paused_at = None

    def _on_step(self) -> bool:
        if self._ircr:
            self._ircr.rows.catch_up()
        episodes = sum(shaper.returns.episodes for shaper in self._attach_before)
        if episodes != self._logged_episodes:
            self._logged_episodes = episodes
            self._log()
        return True

    def _on_rollout_end(self) -> None:
        if self._ircr:
            self._ircr.update()
        self._paused_at = self.model._last_obs

    def _on_training_end(self) -> None:
        if self._ircr:
            self._ircr.update()
        for shaper, attach in self._attach_before.items():
            shaper.attach = attach

    def _log(self) -> None:
        stats = [shaper.stats() for shaper in self._attach_before]
        for name in _LOGGED:
            if values := [each[name] for each in stats if each[name] is not None]:
                self.logger.record(f"rudder/{name}", float(np.mean(values)))
        if stats[0]["choice"]:
            self.logger.record("rudder/choice", stats[0]["choice"])
