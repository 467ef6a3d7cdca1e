"""Fits a model to the episodes that an agent plays."""

from __future__ import annotations

import copy
import io
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

import gymnasium as gym
import numpy as np

from rudder_gym import trees
from rudder_gym.arguments import whole_number
from rudder_gym.episodes import Episode, Episodes, Experience, all_equal, check_episode
from rudder_gym.models.base import ReturnModel
from rudder_gym.models.catalog import model_from_state
from rudder_gym.models.encoded import BuiltInModel
from rudder_gym.models.memory import Memory
from rudder_gym.models.storage import FilePath, read_file, write_file
from rudder_gym.models.validation import fitted_copy, sample_for_fit
from rudder_gym.shaping import buffer, say
from rudder_gym.shaping.buffer import EpisodeBuffer, episode_from_state, episode_state
from rudder_gym.shaping.guide import Guide
from rudder_gym.shaping.schedule import Schedule

FIRST_FIT = 4
MAX_DEMONSTRATED_STEPS = 1_000_000


class Learner:
    """Remembers finished episodes, judges the model on them, and refits it.

    Demonstrations are in every fit, and give a guide, which scores episodes in place of all that
    until it is spent.

    Attributes:
        demonstrations: As they are remembered. They are never forgotten.
        guide: None without demonstrations, and once they have served.
        memory: What is kept of each observation, which the model decides.
        spaces: Those of the remembered observations and actions.
        fits: How many refits there have been.
        version: Rises whenever the model's predictions change.
        episodes_seen: How many episodes were learned from, forgotten ones included.
        is_in_use: Whether it was loaded from a file, or an agent has trained with it.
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
        self._learned = model
        self.demonstrations: list[Episode] = []
        self.guide: Guide | None = None
        needs = model.needs(observation_space)
        self.memory = Memory(observation_space, needs)
        self._reads_entries = needs.encoded is not None
        self.spaces = (self.memory.space, action_space)
        self.seed = seed
        self.fits = self.episodes_seen = self.version = 0
        self.is_in_use = False
        self._buffer = EpisodeBuffer(capacity)
        self._failure = ""
        self._scores: list[say.HeldOutScore] = []
        # A model that arrives fitted is not traded for one that has seen less.
        self._schedule = Schedule(max(FIRST_FIT, min(model.episodes_fitted or 0, capacity)))

    @property
    def model(self) -> ReturnModel:
        """The version that scores new episodes. It is replaced, never changed."""
        return self.guide.model if self.guide else self._learned

    def start_from(self, demonstrations: Iterable[Episode]) -> None:
        """Keep `demonstrations`, and be guided by them."""
        from rudder_gym.models.torch_state import isolated_torch

        given = list(demonstrations) if isinstance(demonstrations, Iterable) else [demonstrations]
        if strangers := [type(each).__name__ for each in given if not isinstance(each, Episode)]:
            raise TypeError(
                "demonstrations must be Episodes, as from collect or rudder_gym.datasets, or a "
                f"list of Episode objects; found a {strangers[0]}"
            )
        if (steps := sum(map(len, given))) > MAX_DEMONSTRATED_STEPS:
            raise ValueError(
                f"the demonstrations have {steps:,} steps, past the limit of "
                f"{MAX_DEMONSTRATED_STEPS:,}; fit a model on them, and pass that"
            )
        try:
            kept = Episodes(map(self.memory.of_demonstration, given), *self.spaces)
        except ValueError as error:
            raise ValueError(f"the demonstrations do not suit this env: {error}") from None
        with isolated_torch(self.seed):
            self.guide = Guide.of(self._learned, kept)
        self.demonstrations = list(kept)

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
        if not self._is_like_the_last(episode):
            self._buffer.features = self._learned.count_features(episode, *self.spaces)
        self.episodes_seen += 1
        if self.guide:
            self.guide.note(episode, predictions)
            self._buffer.add(episode)
            return
        remainder = episode.total_reward - predictions[-1] if scorer and scorer.is_exact else 0.0
        self._schedule.note(episode, self._learned.say if self.fits else 0.0, remainder)
        if scorer is not None:
            latest = self._buffer.episodes[-say.WINDOW :] or [episode]
            usual = np.array([each.rewards[-1] for each in latest]).mean()
            score = say.HeldOutScore.of(
                predictions, episode.rewards, usual, scorer.lag_gain(episode)
            )
            self._scores = say.recent([*self._scores, score])
        self._buffer.add(episode)

    def reserve(self, nbytes: int) -> None:
        """Leave this much of the memory limit to the episodes that are still running."""
        self._buffer.reserve(nbytes)

    def update(self, revisable: bool = False) -> None:
        """Refit if that is due, and set the model's say.

        Args:
            revisable: Whether rewards that were paid are rewritten when the model changes.
        """
        if self.guide and self.guide.is_due:
            self.guide.contrast(Episodes(self.demonstrations, *self.spaces), self._buffer.episodes)
            self.version += 1
        if self.guide:
            if not self.guide.is_spent:
                return
            self.guide = None
            self.version += 1
        if self.fits and not self._learned.has_credit and self._schedule.waits(self.episodes_seen):
            return
        earned = say.earned_say(self._scores, revisable, self._learned.say if self.fits else 0.0)
        is_due = self._schedule.is_due(self.episodes_seen, earned, self._scores)
        refitted = self._refitted(earned) if is_due else None
        # A model that arrived fitted keeps its say until there is evidence either way.
        if refitted is not None or self.fits or say.can_refute(self._scores):
            model = copy.copy(self._learned) if refitted is None else refitted
            model.say = earned if model.has_credit else 0.0
            self._learned = model
        if refitted is not None:
            self.fits += 1
            self.version += 1

    def why_no_say(self) -> str:
        """In words, why the model would have a say of 0."""
        if self._failure:
            return f"the last fit raised {self._failure}"
        if self.guide:
            return "no step that leads to a late reward was found in the demonstrations"
        if not (self.fits or self.model.episodes_fitted):
            if len(self._buffer.episodes) < FIRST_FIT:
                return f"the first fit needs {FIRST_FIT} finished episodes"
            return "all returns so far are equal, so there is nothing to learn"
        if not self.model.has_credit:
            return "the last fit found no late reward that it could foretell"
        return say.what_is_lacking(self._scores)

    def to_state(self) -> dict[str, Any]:
        """The model, the remembered episodes and the schedule, as plain values and arrays."""
        next_fit, steps_to_next_fit, episodes_without_say, *rest = astuple(self._schedule)
        return {
            "model": _built_in(self.model).to_state(),
            "guide": self.guide and [self.guide.progress(), _built_in(self._learned).to_state()],
            "demonstrations": [episode_state(episode) for episode in self.demonstrations],
            "episodes": [episode_state(episode) for episode in self._buffer.episodes],
            "scores": np.array(self._scores),
            "steps_to_next_fit": steps_to_next_fit,
            "episodes_without_say": episodes_without_say,
            "rest": rest,
            "counts": [self.fits, self.episodes_seen, next_fit, self.seed],
        }

    def save(self, path: FilePath) -> None:
        """Write `to_state` to one file."""
        write_file(path, "learner", self.to_state())

    def load(self, path: FilePath | io.BytesIO) -> None:
        """Take over a learner's file. One that cannot be used changes nothing."""

        given = _built_in(self._learned)

        def read_model(state: dict[str, Any]) -> ReturnModel:
            model = model_from_state(state, given.features)
            model.device = given.device
            model.check_spaces(self.memory.given_space, self.spaces[1])
            return model

        def read_episode(state: dict[str, Any]) -> Episode:
            episode = episode_from_state(state, *self.spaces)
            check_episode(episode, *self.spaces)
            return self.memory.prepared(episode)

        def restore(state: dict[str, Any]) -> None:
            model, guide = read_model(state["model"]), None
            if state.get("guide"):
                progress, learned = state["guide"]
                guide, model = Guide(model, **progress), read_model(learned)
            demonstrations = list(map(read_episode, state.get("demonstrations", ())))
            remembered = EpisodeBuffer(self._buffer.capacity)
            for each in state["episodes"]:
                remembered.add(read_episode(each))
            scores = [say.HeldOutScore(*row) for row in state["scores"]]
            waits = state["steps_to_next_fit"], state["episodes_without_say"]
            self._schedule = Schedule(state["counts"][2], *waits, *state.get("rest", ()))
            self.fits, self.episodes_seen, _, self.seed = state["counts"]
            self._learned, self._buffer, self._scores = model, remembered, scores
            if demonstrations:  # a run that had none is resumed with those that it is given now
                self.demonstrations, self.guide = demonstrations, guide
            self.version, self.is_in_use = self.version + 1, True

        read_file(path, {"learner": restore})

    def _is_like_the_last(self, episode: Episode) -> bool:
        """Whether the model is sure to read `episode`, and to make as many features of a step."""
        if not (self._reads_entries and self._buffer.features and self._buffer.episodes):
            return False
        is_finite = all(
            values.dtype.kind != "f" or np.isfinite(values).all()
            for _, values in trees.leaves(episode.observations)
        )
        return is_finite and episode.frames.keys() == self._buffer.episodes[-1].frames.keys()

    def _refitted(self, earned: float) -> ReturnModel | None:
        from rudder_gym.models.torch_state import isolated_torch

        remembered = self._buffer.episodes
        returns = [episode.total_reward for episode in (*self.demonstrations, *remembered)]
        if not remembered or all_equal(np.array(returns)):
            return None
        # First, so that a fit that raises is not retried at once.
        self._schedule.plan(self.episodes_seen, remembered, earned, self._scores)
        seed, played = self.seed + self.fits, Experience(remembered, *self.spaces)
        sample = sample_for_fit(played, buffer.MAX_FITTED_STEPS, FIRST_FIT, seed)
        known = played.replaced([*self.demonstrations, *sample])
        try:
            with isolated_torch(seed):
                refitted = fitted_copy(self._learned, known)
        except Exception as error:
            self._failure = repr(error)
            raise
        self._failure = ""
        self._buffer.measure_frames()
        if refitted.is_exact:
            self._schedule.rest_while_exact(self.episodes_seen, remembered)
        return refitted


def episodes_seen_in(file: io.BytesIO) -> int:
    """The `episodes_seen` of a saved learner."""
    return read_file(file, {"learner": lambda state: int(state["counts"][1])})


def _built_in(model: ReturnModel) -> BuiltInModel:
    if not isinstance(model, BuiltInModel):
        raise TypeError("files hold no code, so only learners of built-in models can be saved")
    return model
