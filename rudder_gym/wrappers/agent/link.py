"""The link between an agent and the redistribution wrappers of the env that it trains on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.shaping.learner import Learner
from rudder_gym.shaping.redistribution import Redistribution, RedistributionMixin
from rudder_gym.shaping.shaper import HER_REFUSAL, Transitions
from rudder_gym.wrappers.agent import checkpoints
from rudder_gym.wrappers.agent.lookup import find_agent
from rudder_gym.wrappers.agent.replay import Replay
from rudder_gym.wrappers.agent.rollout import Rollout
from rudder_gym.wrappers.stack import is_a, layers

_ATTRIBUTE = "rudder_gym_learners"


class AttachedRedistribution(Redistribution):
    """A `Redistribution` that, if `attach` is set, links itself to the agent that steps it."""

    def __init__(self, *arguments: Any, attach: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.attach = attach

    def rewards(self, transitions: Transitions) -> np.ndarray:
        if not self.attach or (agent := find_agent()) is None:
            return self.score(transitions)
        link = AgentLink.of(agent)
        link.connect(agent)
        if link.replay and (relabeller := link.replay.relabellers.get(self)):
            return relabeller.rewards(transitions, agent.num_timesteps)
        if link.rollout and self in link.shapers:
            return link.rollout.rewards(self, transitions)
        return self.score(transitions)


class AgentLink:
    """An agent's one link, kept as its attribute. SB3 saves it as a list of learner files.

    Attributes:
        relabels: Whether a replay buffer is relabelled, or a rollout buffer adjusted.
        checkpoints: Whether learners are resumed and saved. At first, if the agent came with any.
        shapers: Those under the agent's env, each with the indices of the envs that it pays.
        replay: None unless a replay buffer is relabelled.
        rollout: None unless a rollout buffer is adjusted.
    """

    # Without a __dict__, SB3 does not describe these in the agent's file.
    __slots__ = (
        "_env",
        "_files",
        "_learners",
        "checkpoints",
        "relabels",
        "replay",
        "rollout",
        "shapers",
    )

    def __init__(self, files: list[bytes]) -> None:
        self.relabels, self.checkpoints = True, bool(files)
        self.shapers: dict[AttachedRedistribution, range] = {}
        self.replay: Replay | None = None
        self.rollout: Rollout | None = None
        self._env: Any = None
        self._files, self._learners = files, list[Learner]()

    @classmethod
    def of(cls, agent: Any) -> AgentLink:
        """The link of `agent`, which is made on first use."""
        link = getattr(agent, _ATTRIBUTE, [])
        if not isinstance(link, cls):
            setattr(agent, _ATTRIBUTE, link := cls(link))
        return link

    def connect(self, agent: Any) -> None:
        """Follow `agent` to its current env and buffer. This is cheap if neither is new."""
        buffer = getattr(agent, "replay_buffer", None)
        if agent.env is not self._env:
            if is_a(buffer, "HerReplayBuffer"):
                raise NotImplementedError(HER_REFUSAL)
            self.shapers, self.replay, self.rollout = dict(_shapers_under(agent.env)), None, None
            self._resume()
            self._env = agent.env
        if buffer is None or not (self.relabels and self.shapers):
            self.replay = None
        elif not (self.replay and self.replay.follows(buffer)) and is_a(buffer, "ReplayBuffer"):
            self.replay = Replay(buffer, self.shapers.items())
        buffer = getattr(agent, "rollout_buffer", None)
        if buffer is None or not (self.relabels and self.shapers):
            self.rollout = None
        elif not (self.rollout and self.rollout.buffer is buffer) and is_a(buffer, "RolloutBuffer"):
            self.rollout = Rollout(buffer, agent.get_vec_normalize_env(), self.shapers)

    def _resume(self) -> None:
        self._learners = [shaper.learner for shaper in self.shapers] or self._learners
        if self.checkpoints:
            self._files = checkpoints.resume(self._learners, self._files)
        for learner in self._learners:
            learner.is_in_use = True

    def __reduce__(self) -> tuple[Any, ...]:
        live = checkpoints.as_files(self._learners) if self.checkpoints else []
        return list, ([*live, *self._files],)


def _shapers_under(venv: Any) -> Iterator[tuple[AttachedRedistribution, range]]:
    """The outermost shaper of all of `venv`'s envs, or else that of each env in this process."""
    stack = list(layers(venv))
    # SB3 reaches a Gymnasium vector env through an adapter of the user's own.
    adapted = (each for each in vars(stack[-1]).values() if isinstance(each, gym.vector.VectorEnv))
    stack += layers(next(adapted, None))
    if shaper := _outermost(stack):
        yield shaper, range(venv.num_envs)
    elif isinstance(envs := vars(stack[-1]).get("envs"), list):
        for index, env in enumerate(envs):
            if shaper := _outermost(list(layers(env))):
                yield shaper, range(index, index + 1)


def _outermost(stack: list[Any]) -> AttachedRedistribution | None:
    return next((each.shaper for each in stack if isinstance(each, RedistributionMixin)), None)
