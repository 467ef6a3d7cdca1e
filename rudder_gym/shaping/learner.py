"""Fits a model to the episodes that an agent plays."""

from __future__ import annotations

import copy
import math
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.arguments import whole_number
from rudder_gym.episodes import Episode, Episodes, all_equal, check_episode
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.catalog import model_from_state
from rudder_gym.models.encoded import FeatureModel
from rudder_gym.models.storage import FilePath, read_file, write_file
from rudder_gym.shaping import say
from rudder_gym.shaping.buffer import EpisodeBuffer, episode_from_state, episode_state

FIRST_FIT = 4
_GROWTH = 0.5


class Learner:
    """Remembers finished episodes, judges the model on them, and refits it.

    The first fit comes after 4 episodes. The next is due when half as many have arrived as the
    last one saw, or as many if the model has its full say. As the memory is bounded, so is the
    amortised cost.

    Attributes:
        model: The current version. It is replaced, never changed.
        fits: How many refits there have been.
        version: Rises whenever the model's predictions change.
        episodes_seen: How many episodes were learned from, forgotten ones included.
    """

    def __init__(
        self,
        model: ReturnModel,
        observation_space: gym.Space,
        action_space: gym.Space,
        capacity: int,
        seed: int,
    ) -> None:
        capacity = whole_number("max_episodes", capacity, FIRST_FIT)
        self.model = model
        self.spaces = (observation_space, action_space)
        self.seed = seed
        self.fits = self.episodes_seen = self.version = 0
        self._buffer = EpisodeBuffer(capacity)
        self._verdicts: list[say.Verdict] = []
        # A model that arrives fitted is not traded for one that has seen less.
        self._next_fit = max(FIRST_FIT, min(model.episodes_fitted or 0, capacity))

    @property
    def held_out_error(self) -> float:
        """How far off the model was near the end of recent unseen episodes (RMS, reward units)."""
        return say.held_out_error(self._verdicts)

    def learn(
        self, episode: Episode, predictions: np.ndarray | None, revisable: bool = False
    ) -> None:
        """Take in a finished episode.

        Args:
            episode: Its T steps.
            predictions: (T,) what the model predicted during it, or None if there was no model.
            revisable: Whether rewards that were paid are rewritten when the model changes.
        """
        try:
            check_episode(episode, *self.spaces)
        except ValueError as error:
            raise ValueError(f"episode {self.episodes_seen}: {error}") from None
        self.episodes_seen += 1
        if predictions is not None:
            usual = np.mean([e.rewards[-1] for e in self._buffer.episodes or [episode]])
            verdict = say.Verdict.of(predictions, episode.rewards, usual)
            self._verdicts = say.recent([*self._verdicts, verdict])
        self._buffer.add(episode)
        earned = say.earned_say(self._verdicts, revisable)
        if self.episodes_seen >= self._next_fit:
            self._refit(earned)
        # A model that arrived fitted keeps its say until there is evidence either way.
        if self.fits or say.has_both_sides(self._verdicts):
            self.model = copy.copy(self.model)
            self.model.say = earned

    def save(self, path: FilePath) -> None:
        """Write the model, the remembered episodes and the schedule to one file."""
        state = {
            "model": self._built_in_model().to_state(),
            "episodes": [episode_state(episode) for episode in self._buffer.episodes],
            "verdicts": np.array(self._verdicts),
            "counts": [self.fits, self.episodes_seen, self._next_fit, self.seed],
        }
        write_file(path, "learner", state)

    def load(self, path: FilePath) -> None:
        """Take over the state that `save` wrote. A file that cannot be used changes nothing."""

        def restore(state: dict[str, Any]) -> None:
            model = model_from_state(state["model"], self._built_in_model().features)
            model.device = self._built_in_model().device
            model.check_spaces(*self.spaces)
            buffer = EpisodeBuffer(self._buffer.capacity)
            for episode in state["episodes"]:
                buffer.add(episode_from_state(episode, *self.spaces))
                check_episode(buffer.episodes[-1], *self.spaces)
            verdicts = [say.Verdict(*row) for row in state["verdicts"]]
            self.fits, self.episodes_seen, self._next_fit, self.seed = state["counts"]
            self.model, self._buffer, self._verdicts = model, buffer, verdicts
            self.version += 1

        read_file(path, "learner", restore)

    def _built_in_model(self) -> FeatureModel:
        if not isinstance(self.model, FeatureModel):
            raise TypeError("files hold no code, so only learners of built-in models can be saved")
        return self.model

    def _refit(self, earned: float) -> None:
        from rudder_gym.models.torch_state import isolated_torch

        remembered = self._buffer.episodes
        if all_equal(np.array([episode.total_reward for episode in remembered])):
            return
        model = copy.deepcopy(self.model)
        with isolated_torch(self.seed + self.fits):
            fitted = model.fit(Episodes(remembered, *self.spaces))
        self.model = fitted if isinstance(fitted, ReturnModel) else model
        self.model.say = earned
        self.fits += 1
        self.version += 1
        self._next_fit = self.episodes_seen + math.ceil(
            _GROWTH * (1 + self.model.say) * len(remembered)
        )
