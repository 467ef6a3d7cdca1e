"""Fits a model to the episodes that an agent plays."""

from __future__ import annotations

import copy
import io
import math
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym.arguments import whole_number
from rudder_gym.episodes import Episode, Episodes, all_equal, check_episode
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.catalog import model_from_state
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.memory import Memory
from rudder_gym.models.storage import FilePath, read_file, write_file
from rudder_gym.models.validation import fitted_copy
from rudder_gym.shaping import say
from rudder_gym.shaping.buffer import EpisodeBuffer, episode_from_state, episode_state

FIRST_FIT = 4
_GROWTH = 0.5
_LONGEST_REST = 8
"""A model without say rests in proportion to how long it has had none, up to this factor."""
_SETTLED = 0.3
"""A model whose error is under this share of the last rewards' deviation is refitted less."""


class Learner:
    """Remembers finished episodes, judges the model on them, and refits it.

    The first fit comes after 4 episodes. The next is due when half as many episodes or steps have
    arrived as the last one saw, or as many if the model is settled. As the memory is bounded, so
    is the amortised cost.

    Attributes:
        model: The current version. It is replaced, never changed.
        memory: What is kept of each observation, which the model decides.
        spaces: Those of the remembered observations and actions.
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
        self.memory = Memory(observation_space, model.needs(observation_space))
        self.spaces = (self.memory.space, action_space)
        self.seed = seed
        self.fits = self.episodes_seen = self.version = self._episodes_without_say = 0
        self._buffer = EpisodeBuffer(capacity)
        self._failure = ""
        self._scores: list[say.HeldOutScore] = []
        self._steps_to_next_fit = math.inf
        # A model that arrives fitted is not traded for one that has seen less.
        self._next_fit = max(FIRST_FIT, min(model.episodes_fitted or 0, capacity))

    @property
    def held_out_error(self) -> float:
        """How far off the model was near the end of recent unseen episodes (RMS, reward units)."""
        return say.held_out_error(self._scores)

    def remember(
        self, episode: Episode, scorer: ReturnModel | None, predictions: np.ndarray
    ) -> None:
        """Take in a finished episode.

        Args:
            episode: Its T steps.
            scorer: The version of the model that gave credit in it, if any did.
            predictions: (T,) what that version predicted.
        """
        check_episode(episode, *self.spaces)
        self._buffer.features = self.model.count_features(episode, *self.spaces)
        self.episodes_seen += 1
        has_say = self.fits and self.model.say
        self._episodes_without_say = 0 if has_say else self._episodes_without_say + 1
        self._steps_to_next_fit -= len(episode)
        if scorer is not None:
            latest = self._buffer.episodes[-say.WINDOW :] or [episode]
            usual = np.mean([each.rewards[-1] for each in latest])
            score = say.HeldOutScore.of(
                predictions, episode.rewards, usual, scorer.lag_gain(episode)
            )
            self._scores = say.recent([*self._scores, score])
        self._buffer.add(episode)

    def update(self, revisable: bool = False) -> None:
        """Refit if that is due, and set the model's say.

        Args:
            revisable: Whether rewards that were paid are rewritten when the model changes.
        """
        earned = say.earned_say(self._scores, revisable, self.model.say if self.fits else 0.0)
        is_due = self.episodes_seen >= self._next_fit or self._steps_to_next_fit <= 0
        refitted = self._refitted(earned) if is_due else None
        # A model that arrived fitted keeps its say until there is evidence either way.
        if refitted is not None or self.fits or say.can_refute(self._scores):
            model = copy.copy(self.model) if refitted is None else refitted
            model.say = earned if model.has_credit else 0.0
            self.model = model
        if refitted is not None:
            self.fits += 1
            self.version += 1

    def why_no_say(self) -> str:
        """In words, why the model would have a say of 0."""
        if self._failure:
            return f"the last fit raised {self._failure}"
        if not (self.fits or self.model.episodes_fitted):
            if len(self._buffer.episodes) < FIRST_FIT:
                return f"the first fit needs {FIRST_FIT} finished episodes"
            return "all returns so far are equal, so there is nothing to learn"
        if not self.model.has_credit:
            return "the last fit found no late reward that it could foretell"
        return say.what_is_lacking(self._scores)

    def to_state(self) -> dict[str, Any]:
        """The model, the remembered episodes and the schedule, as plain values and arrays."""
        return {
            "model": self._built_in_model().to_state(),
            "episodes": [episode_state(episode) for episode in self._buffer.episodes],
            "scores": np.array(self._scores),
            "steps_to_next_fit": self._steps_to_next_fit,
            "episodes_without_say": self._episodes_without_say,
            "counts": [self.fits, self.episodes_seen, self._next_fit, self.seed],
        }

    def save(self, path: FilePath) -> None:
        """Write `to_state` to one file."""
        write_file(path, "learner", self.to_state())

    def load(self, path: FilePath | io.BytesIO) -> None:
        """Take over a learner's file. One that cannot be used changes nothing."""

        def restore(state: dict[str, Any]) -> None:
            model = model_from_state(state["model"], self._built_in_model().features)
            model.device = self._built_in_model().device
            model.check_spaces(self.memory.given_space, self.spaces[1])
            buffer = EpisodeBuffer(self._buffer.capacity)
            for each in state["episodes"]:
                episode = episode_from_state(each, *self.spaces)
                check_episode(episode, *self.spaces)
                buffer.add(self.memory.prepared(episode))
            scores = [say.HeldOutScore(*row) for row in state["scores"]]
            self._steps_to_next_fit = state["steps_to_next_fit"]
            self._episodes_without_say = state["episodes_without_say"]
            self.fits, self.episodes_seen, self._next_fit, self.seed = state["counts"]
            self.model, self._buffer, self._scores = model, buffer, scores
            self.version += 1

        read_file(path, {"learner": restore})

    def _built_in_model(self) -> BuiltInModel:
        if not isinstance(self.model, BuiltInModel):
            raise TypeError("files hold no code, so only learners of built-in models can be saved")
        return self.model

    def _refitted(self, earned: float) -> ReturnModel | None:
        from rudder_gym.models.torch_state import isolated_torch

        remembered = self._buffer.episodes
        if not remembered or all_equal(np.array([episode.total_reward for episode in remembered])):
            return None
        self._schedule_next_fit(
            earned
        )  # first, so that a fit that raises is not tried at once again
        try:
            with isolated_torch(self.seed + self.fits):
                refitted = fitted_copy(self.model, Episodes(remembered, *self.spaces))
        except Exception as error:
            self._failure = repr(error)
            raise
        self._failure = ""
        return refitted

    def _schedule_next_fit(self, earned: float) -> None:
        remembered = self._buffer.episodes
        last_rewards = np.array([score.last_reward for score in self._scores])
        is_settled = earned == 1 and self.held_out_error < _SETTLED * last_rewards.std()
        growth = 2 * _GROWTH if is_settled else _GROWTH
        if earned == 0:
            growth *= np.clip(self._episodes_without_say / len(remembered), 1, _LONGEST_REST)
        self._next_fit = self.episodes_seen + math.ceil(growth * len(remembered))
        self._steps_to_next_fit = growth * sum(map(len, remembered))
